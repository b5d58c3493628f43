#include "control/egress/custody.h"

#include "base/error.h"
#include "base/random.h"
#include "control/control.h"
#include "control/egress/back_end.h"
#include "control/table.h"

#define ID_LENGTH 20
/* Far longer than a request takes from custody_put() to its commit. */
#define UNCLAIMED_MS (10 * 60 * 1000)

static const BackEnd *const back_ends[] = {&database_back_end, &vault_back_end};

static const BackEnd *find_back_end(const char *name, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(back_ends); i++)
        if (g_ascii_strcasecmp(back_ends[i]->name, name) == 0)
            return back_ends[i];
    fail(error, STATUS_INTERNAL, "this release has no back end \"%s\" for credentials", name);
    return NULL;
}

bool custody_put(const char *tenant, const char *value, char id[NAME_SIZE], GError **error)
{
    const BackEnd *back_end = find_back_end(control.config->back_end, error);
    random_name(id, ID_LENGTH);
    return back_end &&
           db_write(
               &DB_STATEMENT("INSERT INTO credential_values VALUES (?1, ?2, ?3, '', 0, ?4, ?5)",
                             DB_TEXT_OF(id), DB_TEXT_OF(tenant), DB_TEXT_OF(back_end->name),
                             DB_NUMBER_OF(now_ms()), DB_NUMBER_OF(now_ms() + UNCLAIMED_MS)),
               1, false, error) &&
           back_end->put(tenant, id, value, error);
}

void custody_keep(Transaction *transaction, const char *id, const char *credential, int64_t version)
{
    transaction_add(transaction,
                    DB_STATEMENT("UPDATE credential_values SET credential = ?2, version = ?3, "
                                 "erase_ms = 0 WHERE id = ?1",
                                 DB_TEXT_OF(id), DB_TEXT_OF(credential), DB_NUMBER_OF(version)));
}

void custody_discard(Transaction *transaction, const char *credential, int64_t last)
{
    transaction_add(transaction,
                    DB_STATEMENT("UPDATE credential_values SET credential = '', erase_ms = ?3 "
                                 "WHERE credential = ?1 AND version <= ?2",
                                 DB_TEXT_OF(credential), DB_NUMBER_OF(last),
                                 DB_NUMBER_OF(now_ms())));
}

typedef struct {
    char id[NAME_SIZE], tenant[NAME_SIZE], back_end[NAME_SIZE];
} Place;

#define SELECT_PLACE "SELECT id, tenant, back_end FROM credential_values WHERE "

static bool read_place(const DbValue *row, void *data)
{
    Place *place = data;
    char *const texts[] = {place->id, place->tenant, place->back_end};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_strlcpy(texts[i], (const char *)row[i].bytes.data, NAME_SIZE);
    return false;
}

char *custody_get(const char *tenant, const char *credential, int64_t version, GError **error)
{
    Place place = {0};
    if (!db_read(DB_STATEMENT(SELECT_PLACE "credential = ?1 AND version = ?2",
                              DB_TEXT_OF(credential), DB_NUMBER_OF(version)),
                 read_place, &place, error))
        return NULL;
    if (!*place.id) {
        fail(error, STATUS_NOT_FOUND, "version %" G_GINT64_FORMAT " is not kept", version);
        return NULL;
    }
    const BackEnd *back_end = find_back_end(place.back_end, error);
    return back_end ? back_end->get(tenant, place.id, error) : NULL;
}

static bool collect_version(const DbValue *row, void *versions)
{
    g_array_append_vals(versions, &(KeptVersion){row[0].number, row[1].number}, 1);
    return true;
}

GArray *custody_list(const char *credential, GError **error)
{
    g_autoptr(GArray) versions = g_array_new(FALSE, FALSE, sizeof(KeptVersion));
    return db_read(DB_STATEMENT("SELECT version, created_ms FROM credential_values "
                                "WHERE credential = ?1 ORDER BY version DESC",
                                DB_TEXT_OF(credential)),
                   collect_version, versions, error)
               ? g_steal_pointer(&versions)
               : NULL;
}

static bool erase_due(const BackEnd *back_end, GError **error)
{
    for (;;) {
        Place place = {0};
        if (!db_read(DB_STATEMENT(SELECT_PLACE "erase_ms > 0 AND erase_ms <= ?1 AND back_end = ?2 "
                                               "LIMIT 1",
                                  DB_NUMBER_OF(now_ms()), DB_TEXT_OF(back_end->name)),
                     read_place, &place, error))
            return false;
        if (!*place.id)
            return true;
        if (!back_end->erase(place.tenant, place.id, error) ||
            !db_write(
                &DB_STATEMENT("DELETE FROM credential_values WHERE id = ?1", DB_TEXT_OF(place.id)),
                1, false, error))
            return false;
    }
}

bool custody_sweep(GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(back_ends); i++) {
        if (back_ends[i]->tend)
            back_ends[i]->tend();
        if (!erase_due(back_ends[i], error))
            return false;
    }
    return true;
}
