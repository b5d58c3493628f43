/* Values in the database, each under its tenant's data key. */
#include "control/egress/back_end.h"
#include "control/egress/data_key.h"
#include "control/table.h"

static bool put(const char *tenant, const char *id, const char *value, GError **error)
{
    auto_buffer Buffer sealed = {0};
    return data_key_seal(tenant, id, value, &sealed, error) &&
           db_write(&DB_STATEMENT("INSERT INTO sealed_values VALUES (?1, ?2) "
                                  "ON CONFLICT DO NOTHING",
                                  DB_TEXT_OF(id), DB_BLOB_OF(buffer_bytes(&sealed))),
                    1, false, error);
}

static char *get(const char *tenant, const char *id, GError **error)
{
    auto_buffer Buffer sealed = {0};
    return db_read(DB_STATEMENT("SELECT sealed FROM sealed_values WHERE id = ?1", DB_TEXT_OF(id)),
                   table_append_bytes, &sealed, error)
               ? data_key_open(tenant, id, buffer_bytes(&sealed), error)
               : NULL;
}

static bool erase(const char *tenant, const char *id, GError **error)
{
    return db_write(&DB_STATEMENT("DELETE FROM sealed_values WHERE id = ?1", DB_TEXT_OF(id)), 1,
                    false, error);
}

const BackEnd database_back_end = {"database", put, get, erase};
