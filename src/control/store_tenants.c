/* The part of store.h about tenants: their keys and their policies. */
#include "base/loop.h"
#include "control/store.h"
#include "control/table.h"

bool store_add_key(const char *hash, const char *tenant, GError **error)
{
    DbStatement statements[] = {
        DB_STATEMENT("INSERT INTO tenants VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                     DB_TEXT_OF(tenant), DB_NUMBER_OF(now_ms())),
        DB_STATEMENT("INSERT INTO api_keys VALUES (?1, ?2, ?3)", DB_TEXT_OF(hash),
                     DB_TEXT_OF(tenant), DB_NUMBER_OF(now_ms())),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error);
}

bool store_find_key(const char *hash, char *tenant, GError **error)
{
    return table_select_name(
        DB_STATEMENT("SELECT tenant FROM api_keys WHERE hash = ?1", DB_TEXT_OF(hash)), tenant,
        error);
}

char *store_get_policy(const char *tenant, const char *template, GError **error)
{
    return table_select_text(
        DB_STATEMENT("SELECT settings FROM policies WHERE tenant = ?1 AND template = ?2",
                     DB_TEXT_OF(tenant), DB_TEXT_OF(template)),
        error);
}

bool store_put_policy(const char *tenant, const char *template, const char *settings,
                      GError **error)
{
    return db_write(&DB_STATEMENT("INSERT INTO policies VALUES (?1, ?2, ?3) "
                                  "ON CONFLICT (tenant, template) DO UPDATE SET settings = ?3",
                                  DB_TEXT_OF(tenant), DB_TEXT_OF(template), DB_TEXT_OF(settings)),
                    1, false, error);
}
