#include "control/transaction.h"

static void free_values(void *data)
{
    DbStatement *statement = data;
    g_free((DbValue *)statement->values);
}

void transaction_add(Transaction *transaction, DbStatement statement)
{
    if (!transaction->statements) {
        transaction->statements = g_array_new(FALSE, FALSE, sizeof(DbStatement));
        g_array_set_clear_func(transaction->statements, free_values);
    }
    statement.values = g_memdup2(statement.values, statement.value_count * sizeof(DbValue));
    g_array_append_val(transaction->statements, statement);
}

bool transaction_commit(const Transaction *transaction, bool guarded, GError **error)
{
    const GArray *statements = transaction->statements;
    return !statements ||
           db_write(&g_array_index(statements, DbStatement, 0), statements->len, guarded, error);
}

void transaction_clear(Transaction *transaction)
{
    g_clear_pointer(&transaction->statements, g_array_unref);
}
