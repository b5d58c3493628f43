/*
 * Each header, parameter and field is set once: by the policy's headers, or else by the credential
 * of the narrowest scope, and then of the closest service. Nothing is cached, so a rotation holds
 * from the next request on. Every credential for the service is masked, whether it is sent or not.
 */
#include "control/egress/inject.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "base/sealed.h"
#include "control/egress/audit.h"
#include "control/egress/credential_store.h"
#include "control/egress/custody.h"
#include "control/egress/headers.h"
#include "control/egress/network.h"
#include "control/json.h"

typedef struct {
    const Sandbox *sandbox;
    EgressTarget target;
    GHashTable *values; /* by the credential's ID */
    GHashTable *taken;  /* the places that are set, and the IDs in `used` */
    GPtrArray *used;    /* of Credential, borrowed */
    GPtrArray *named;   /* of Credential: those that headers name */
    bool has_field;
    Buffer *reply;
} Request;

static void request_clear(Request *request)
{
    g_hash_table_unref(request->values);
    g_hash_table_unref(request->taken);
    g_ptr_array_unref(request->used);
    g_ptr_array_unref(request->named);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Request, request_clear)

/* `refusal` is NULL for a use. */
static bool audit(const Request *request, Transaction *transaction, const Credential *credential,
                  const char *refusal, GError **error)
{
    const EgressTarget *target = &request->target;
    AuditRecord record = {AUDIT_CREDENTIAL_USED,
                          request->sandbox->tenant,
                          request->sandbox->execution.sandbox,
                          {.allowed = !refusal,
                           .protocol = EGRESS_HTTP,
                           .host = target->host,
                           .port = target->port,
                           .method = target->method,
                           .path = target->path,
                           .rule = refusal},
                          credential->name,
                          credential->id,
                          credential->version};
    return audit_commit(transaction, &record, error);
}

static bool refuse(const Request *request, const Credential *credential, Status status,
                   const char *reason, GError **error)
{
    g_autofree char *message = g_strdup_printf("credential %.200s %s", credential->name, reason);
    g_auto(Transaction) transaction = {0};
    return audit(request, &transaction, credential, message, error) &&
           fail(error, status, "%s", message);
}

static const char *fetch(Request *request, const Credential *credential, GError **error)
{
    char *value = g_hash_table_lookup(request->values, credential->id);
    if (value)
        return value;
    g_autoptr(GError) fault = NULL;
    value = custody_get(credential->tenant, credential->id, credential->version, &fault);
    if (value) {
        g_hash_table_insert(request->values, g_strdup(credential->id), value);
    } else if (error_status(fault) == STATUS_NOT_FOUND) {
        refuse(request, credential, STATUS_FORBIDDEN, "was deleted", error);
    } else {
        log_warning("credential %s: %s", credential->id, fault->message);
        refuse(request, credential, STATUS_UNAVAILABLE, "cannot be read; Space's log says why",
               error);
    }
    return value;
}

static const char *use(Request *request, const Credential *credential, GError **error)
{
    if (credential->expires_ms && credential->expires_ms <= now_ms()) {
        refuse(request, credential, STATUS_FORBIDDEN, "has expired", error);
        return NULL;
    }
    const char *value = fetch(request, credential, error);
    if (value && !service_fits_header(value)) {
        refuse(request, credential, STATUS_FORBIDDEN,
               "has a line break or another control character", error);
        return NULL;
    }
    if (value && g_hash_table_add(request->taken, g_strdup(credential->id)))
        g_ptr_array_add(request->used, (void *)credential);
    return value;
}

/* Returns whether the place was still free. */
static bool take(Request *request, InjectionKind kind, const char *name)
{
    g_autofree char *folded = kind == INJECT_HEADER ? g_ascii_strdown(name, -1) : g_strdup(name);
    return g_hash_table_add(request->taken, g_strdup_printf("%d %s", kind, folded));
}

static const char *look_up(const char *name, void *data, GError **error)
{
    Request *request = data;
    g_autoptr(GError) fault = NULL;
    Credential *credential = credential_store_resolve(request->sandbox, name, &fault);
    if (!credential) {
        if (error_status(fault) == STATUS_NOT_FOUND)
            refuse(request, &(Credential){.name = name}, STATUS_FORBIDDEN, "was not found", error);
        else
            g_propagate_error(error, g_steal_pointer(&fault));
        return NULL;
    }
    g_ptr_array_add(request->named, credential);
    if ((credential->services.size == 0 || credential_closeness(credential, &request->target)) &&
        credential_covers(credential, &request->target))
        return use(request, credential, error);
    refuse(request, credential, STATUS_FORBIDDEN, "is not for this service, method or path", error);
    return NULL;
}

static bool add_headers(Request *request, GError **error)
{
    g_autoptr(json_t) network = network_of(request->sandbox, error);
    const char *name;
    json_t *stored;
    json_t *headers = headers_for(json_object_get(network, "headers"), &request->target);
    json_object_foreach (headers, name, stored) {
        auto_secret char *value =
            headers_expand(request->sandbox->tenant, stored, look_up, request, error);
        if (!value)
            return fail_context(error, "the header %s", name);
        take(request, INJECT_HEADER, name);
        message_list_add(&injection_schema, &(Injection){INJECT_HEADER, name, value},
                         request->reply);
    }
    return network != NULL;
}

static char *render(const Credential *credential, const char *value)
{
    if (credential->place == PLACE_HEADER) {
        g_auto(GStrv) pieces = g_strsplit(credential->pattern, VALUE_MARK, 2);
        return g_strconcat(pieces[0], value, pieces[1], NULL);
    }
    if (credential->place != PLACE_BASIC)
        return g_strdup(value);
    auto_secret char *pair = g_strconcat(credential->label, ":", value, NULL);
    auto_secret char *encoded = g_base64_encode((const uint8_t *)pair, strlen(pair));
    return g_strconcat("Basic ", encoded, NULL);
}

static bool add_credential(Request *request, const Credential *credential, GError **error)
{
    static const InjectionKind kinds[] = {[PLACE_HEADER] = INJECT_HEADER,
                                          [PLACE_BASIC] = INJECT_HEADER,
                                          [PLACE_QUERY] = INJECT_QUERY,
                                          [PLACE_FIELD] = INJECT_FIELD};
    Injection injection = {kinds[credential->place],
                           credential->place == PLACE_BASIC ? "Authorization" : credential->label};
    /* Two accounts may share a login form, since the placeholder tells them apart. */
    if (credential->place == PLACE_FIELD)
        injection.placeholder = credential->pattern;
    g_autofree char *place = g_strjoin("\n", injection.name, injection.placeholder, NULL);
    if (!credential_covers(credential, &request->target) || !take(request, injection.kind, place))
        return true;

    request->has_field |= injection.kind == INJECT_FIELD;
    const char *value = use(request, credential, error);
    auto_secret char *rendered = value ? render(credential, value) : NULL;
    injection.value = rendered;
    if (rendered)
        message_list_add(&injection_schema, &injection, request->reply);
    return rendered != NULL;
}

static int breadth(const Credential *credential)
{
    return !*credential->sandbox + !*credential->tenant;
}

static int compare_precedence(const void *a, const void *b, void *target)
{
    const Credential *first = *(Credential *const *)a, *second = *(Credential *const *)b;
    if (breadth(first) != breadth(second))
        return breadth(first) - breadth(second);
    unsigned one = credential_closeness(first, target), two = credential_closeness(second, target);
    return (one < two) - (one > two);
}

static bool add_served(Request *request, const GPtrArray *served, GError **error)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) candidates = g_ptr_array_new();
    for (unsigned i = 0; i < served->len; i++) {
        Credential *credential = served->pdata[i];
        bool shadowed = !g_hash_table_add(names, (char *)credential->name);
        if (!credential_closeness(credential, &request->target))
            continue;
        if (!fetch(request, credential, error))
            return false;
        if (!shadowed)
            g_ptr_array_add(candidates, credential);
    }
    g_ptr_array_sort_with_data(candidates, compare_precedence, &request->target);
    for (unsigned i = 0; i < candidates->len; i++)
        if (!add_credential(request, candidates->pdata[i], error))
            return false;
    return true;
}

/* No value leaves before its use is on record. */
static bool account(const Request *request, const Credential *credential, GError **error)
{
    g_auto(Transaction) transaction = {0};
    g_autoptr(GError) fault = NULL;
    if (credential->requests_per_minute)
        credential_store_spend(&transaction, credential);
    if (audit(request, &transaction, credential, NULL, &fault))
        return true;
    return error_status(fault) == STATUS_CONFLICT
               ? refuse(request, credential, STATUS_EXHAUSTED, "is over its rate limit", error)
               : fail(error, error_status(fault), "%s", fault->message);
}

static void add_masks(const Request *request)
{
    auto_secret_buffer Buffer secrets = {0};
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, request->values);
    for (void *value; g_hash_table_iter_next(&iterator, NULL, &value);)
        text_list_add(&secrets, value);
    if (buffer_size(&secrets) > 0)
        message_list_add(&injection_schema,
                         &(Injection){INJECT_NOTHING, .secrets = text_list_of(&secrets)},
                         request->reply);
}

bool inject_answer(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error)
{
    g_auto(Request) request = {
        sandbox,
        .values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                        (GDestroyNotify)secret_text_free),
        .taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .used = g_ptr_array_new(),
        .named = g_ptr_array_new_with_free_func((GDestroyNotify)credential_free),
        .reply = reply,
    };
    if (!message_decode(&egress_target_schema, body, &request.target) ||
        !host_is_name(request.target.host))
        return fail(error, STATUS_INVALID, "the request for credentials is damaged");
    g_autoptr(GPtrArray) served = credential_store_served(sandbox, error);
    if (!served || !add_headers(&request, error) || !add_served(&request, served, error))
        return false;
    /* The guest could hold the body back until the values are revoked. */
    if (request.has_field && request.target.body_pending) {
        secret_buffer_clear(reply);
        message_list_add(&injection_schema, &(Injection){INJECT_FIELD}, reply);
        return true;
    }
    add_masks(&request);
    if (buffer_size(reply) > MIB)
        return fail(error, STATUS_FORBIDDEN, "the credentials for this host are over 1 MiB in all");
    for (unsigned i = 0; i < request.used->len; i++)
        if (!account(&request, request.used->pdata[i], error))
            return false;
    return true;
}
