/* The statements of one db_write(), gathered one by one. A zeroed Transaction is empty. */
#pragma once

#include "control/db.h"

typedef struct {
    GArray *statements;
} Transaction;

/* Copies the values, but not the text or bytes that they point to. */
void transaction_add(Transaction *transaction, DbStatement statement);
bool transaction_commit(const Transaction *transaction, bool guarded, GError **error);
void transaction_clear(Transaction *transaction);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Transaction, transaction_clear)
