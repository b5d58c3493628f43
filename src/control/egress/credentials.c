#include "control/egress/credentials.h"

#include "base/error.h"
#include "base/random.h"
#include "control/egress/audit.h"
#include "control/egress/custody.h"
#include "control/egress/delivery.h"
#include "control/json.h"
#include "control/lifecycle.h"

#define ID_LENGTH 20
/* In one scope. The services of all three scopes must fit a gateway's policy. */
#define MAX_WITH_SERVICES 200
#define MAX_WITHOUT_SERVICES 10000

static bool check_room(const Credential *credential, GError **error)
{
    bool served = credential->place != PLACE_NONE;
    int64_t count = 0, limit = served ? MAX_WITH_SERVICES : MAX_WITHOUT_SERVICES;
    return credential_store_count(credential, &count, error) &&
           (count < limit || fail(error, STATUS_FORBIDDEN,
                                  "one scope may have %" G_GINT64_FORMAT " credentials %s services",
                                  limit, served ? "with" : "without"));
}

static bool commit(Transaction *transaction, const Credential *credential, AuditType type,
                   GError **error)
{
    g_autoptr(json_t) settings = credential_settings(credential);
    g_autofree char *details = json_dumps(settings, JSON_COMPACT);
    AuditRecord record = {type,
                          credential->tenant,
                          credential->sandbox,
                          .entry.allowed = true,
                          .credential = credential->name,
                          .credential_id = credential->id,
                          .version = credential->version,
                          .details = details};
    return audit_commit(transaction, &record, error);
}

/* Returns the change for settle(). */
static uint64_t note_if(bool services_differ, Transaction *transaction,
                        const Credential *credential)
{
    uint64_t change = services_differ ? random_id() : 0;
    if (change)
        credential_store_note(transaction, credential, change);
    return change;
}

static bool settle(uint64_t change, GError **error)
{
    return store_sync(error) && (!change || delivery_finish(change, error));
}

static bool read_new(Credential *credential, json_t *request, const char **value, GError **error)
{
    static const char *const own[] = {"name", "value", "sandbox"};
    g_autoptr(json_t) settings = json_copy(request);
    for (size_t i = 0; i < G_N_ELEMENTS(own); i++)
        json_object_del(settings, own[i]);
    const char *name = "", *sandbox = NULL;
    if (!json_member_text(request, "name", &name, error) ||
        !json_member_text(request, "value", value, error) ||
        !json_member_text(request, "sandbox", &sandbox, error))
        return false;
    /* Else a missing variable would hand it to every sandbox. */
    if (sandbox && !*sandbox)
        return fail(error, STATUS_INVALID, "sandbox is empty; leave it out to mean all");
    credential->sandbox = g_string_chunk_insert(credential->strings, sandbox ? sandbox : "");
    return credential_set_name(credential, name, error) &&
           credential_set(credential, settings, error) &&
           credential_check_value(credential, *value, error);
}

/* Its sandbox is held meanwhile, so that no kill overlooks the credential. */
static bool insert(const Credential *credential, const char *value, uint64_t *change,
                   GError **error)
{
    g_autoptr(Sandbox) holder = *credential->sandbox
                                    ? lifecycle_hold(credential->tenant, credential->sandbox, error)
                                    : NULL;
    if (*credential->sandbox && !holder)
        return false;
    char value_id[NAME_SIZE];
    if (!check_room(credential, error) || !custody_put(credential->tenant, value, value_id, error))
        return false;

    g_auto(Transaction) transaction = {0};
    credential_store_insert(&transaction, credential);
    custody_keep(&transaction, value_id, credential->id, credential->version);
    *change = note_if(credential->services.size > 0, &transaction, credential);
    g_autoptr(GError) fault = NULL;
    if (commit(&transaction, credential, AUDIT_CREDENTIAL_CREATED, &fault))
        return true;
    return error_status(fault) == STATUS_CONFLICT
               ? fail(error, STATUS_EXISTS, "credential %s already exists", credential->name)
               : fail(error, error_status(fault), "%s", fault->message);
}

Credential *credentials_create(const char *tenant, json_t *request, GError **error)
{
    char id[NAME_SIZE] = CREDENTIAL_ID_PREFIX;
    random_name(id + strlen(id), ID_LENGTH);
    g_autoptr(Credential) credential = credential_new();
    credential->id = g_string_chunk_insert(credential->strings, id);
    credential->tenant = g_string_chunk_insert(credential->strings, tenant);
    credential->version = credential->newest = 1;
    credential->created_ms = credential->updated_ms = now_ms();

    const char *value = "";
    uint64_t change;
    return read_new(credential, request, &value, error) &&
                   insert(credential, value, &change, error) && settle(change, error)
               ? g_steal_pointer(&credential)
               : NULL;
}

static bool read_change(Credential *credential, json_t *request, const char **value, GError **error)
{
    int64_t version = 0;
    g_autoptr(json_t) settings = credential_settings(credential);
    json_object_update(settings, request);
    json_object_del(settings, "value");
    json_object_del(settings, "version");
    if (!json_member_text(request, "value", value, error) ||
        !json_member_number(request, "version", 1, INT64_MAX, &version, error) ||
        !credential_set(credential, settings, error))
        return false;
    if (*value && version)
        return fail(error, STATUS_INVALID, "give a new value or an earlier version, not both");
    if (version > credential->newest || (version && version <= credential->newest - VERSIONS_KEPT))
        return fail(error, STATUS_NOT_FOUND, "credential %s has no version %" G_GINT64_FORMAT,
                    credential->name, version);
    if (*value)
        version = ++credential->newest;
    if (version)
        credential->version = version;
    credential->updated_ms = now_ms();
    return !*value || credential_check_value(credential, *value, error);
}

Credential *credentials_change(const char *tenant, const char *name, json_t *request,
                               GError **error)
{
    g_autoptr(Credential) credential = credential_store_get(tenant, name, error);
    if (!credential)
        return NULL;
    Credential before = *credential;
    const char *value = NULL;
    char value_id[NAME_SIZE];
    if (!read_change(credential, request, &value, error) || !check_room(credential, error) ||
        (value && !custody_put(tenant, value, value_id, error)))
        return NULL;

    g_auto(Transaction) transaction = {0};
    credential_store_update(&transaction, credential);
    if (value) {
        custody_keep(&transaction, value_id, credential->id, credential->version);
        custody_discard(&transaction, credential->id, credential->newest - VERSIONS_KEPT);
    }
    TextList old = before.services, new = credential->services;
    bool moved = old.size != new.size || memcmp(old.data, new.data, old.size) != 0;
    uint64_t change = note_if(moved, &transaction, credential);
    AuditType type =
        credential->version == before.version ? AUDIT_CREDENTIAL_UPDATED : AUDIT_CREDENTIAL_ROTATED;
    return commit(&transaction, credential, type, error) && settle(change, error)
               ? g_steal_pointer(&credential)
               : NULL;
}

static bool erase(Credential *credential, bool deliver, GError **error)
{
    g_auto(Transaction) transaction = {0};
    credential_store_update(&transaction, credential);
    uint64_t change = note_if(deliver && credential->services.size > 0, &transaction, credential);
    credential_store_delete(&transaction, credential);
    custody_discard(&transaction, credential->id, INT64_MAX);
    return commit(&transaction, credential, AUDIT_CREDENTIAL_DELETED, error) &&
           (!deliver || settle(change, error));
}

bool credentials_delete(const char *tenant, const char *name, GError **error)
{
    g_autoptr(Credential) credential = credential_store_get(tenant, name, error);
    return credential && erase(credential, true, error);
}

bool credentials_release(const char *sandbox, GError **error)
{
    g_autoptr(GPtrArray) orphans = credential_store_orphans(sandbox, error);
    for (unsigned i = 0; orphans && i < orphans->len; i++) {
        /* A conflict is a fork that was killed at the same time, and came first. */
        g_autoptr(GError) fault = NULL;
        if (!erase(orphans->pdata[i], false, &fault) && error_status(fault) != STATUS_CONFLICT)
            return fail(error, error_status(fault), "%s", fault->message);
    }
    return orphans != NULL;
}
