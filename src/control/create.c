#include "control/create.h"

#include "base/error.h"
#include "base/random.h"
#include "control/egress/change.h"
#include "control/egress/credential_store.h"
#include "control/lifecycle.h"
#include "control/scheduler.h"
#include "control/snapshots.h"
#include "control/steps.h"
#include "control/templates.h"

/* 100 random bits. */
#define ID_LENGTH 20
#define FORK_THREADS 8
#define MAX_LOOKUPS 3

/* Now that the record pins the version, one that still has a tag is sure to stay. */
static bool pin_version(const Sandbox *sandbox, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (sandbox->builder || *sandbox->source ||
        template_kind(sandbox->version) != TEMPLATE_VERSION ||
        templates_note_use(sandbox->template, sandbox->version, &fault))
        return true;
    store_erase(sandbox->execution.sandbox, NULL);
    return fail(error,
                error_status(fault) == STATUS_CONFLICT ? STATUS_EXHAUSTED : error_status(fault),
                "cannot use template %s: %s", sandbox->alias, fault->message);
}

/* In one write, so that no crash leaves a fork without its credentials. */
static bool record(const Sandbox *sandbox, GError **error)
{
    g_auto(Transaction) transaction = {0};
    store_insert(&transaction, sandbox);
    if (sandbox->parent)
        credential_store_inherit(&transaction, sandbox->parent, sandbox->execution.sandbox);
    return transaction_commit(&transaction, false, error);
}

Sandbox *create_from(const Sandbox *model, GError **error)
{
    g_autoptr(Sandbox) sandbox = g_memdup2(model, sizeof *model);
    sandbox->strings = NULL;
    sandbox->lock = NULL;
    random_name(sandbox->execution.sandbox, ID_LENGTH);
    sandbox->execution.generation = sandbox->execution.activation = 0;
    sandbox->revision = sandbox->failures = 0;
    sandbox->attempt = random_id();
    sandbox->state = sandbox->origin = STATE_CREATING;
    sandbox->desired = STATE_RUNNING;
    sandbox->created_ms = sandbox->started_ms = sandbox->stopped_ms = now_ms();
    sandbox->deadline_ms = sandbox->created_ms + sandbox->timeout_ms;
    sandbox->due_ms = steps_due_time(sandbox);

    LOCK_NAME(sandbox->execution.sandbox);
    if (!network_note_initial(sandbox, error) || !record(sandbox, error) ||
        !pin_version(sandbox, error))
        return NULL;
    if (steps_converge(sandbox, error))
        return g_steal_pointer(&sandbox);

    /*
     * Nobody has learnt its ID, so nothing of it need stay. But a start that got no answer may
     * still overtake the delete, and then the record is what makes the node delete it again.
     */
    bool answered = error_status(*error) != STATUS_DISCONNECTED;
    if (sandbox->desired == STATE_DELETED && steps_converge(sandbox, NULL) && answered)
        store_erase(sandbox->execution.sandbox, NULL);
    return NULL;
}

static char *variable_name(const char *variable)
{
    return g_strndup(variable, strcspn(variable, "="));
}

/* The inherited variables, but for those that the new sandbox sets itself. */
static void inherit_environment(TextList own, TextList inherited, Buffer *environment)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const TextList lists[] = {own, inherited};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        TEXT_LIST_FOREACH (variable, lists[i])
            if (g_hash_table_add(names, variable_name(variable)))
                text_list_add(environment, variable);
}

/* What a new sandbox borrows from. */
typedef struct {
    Template template;
    Version *version;
    Sandbox *owner; /* of a snapshot */
    Buffer environment;
} Origin;

static void origin_clear(Origin *origin)
{
    g_clear_pointer(&origin->version, version_free);
    g_clear_pointer(&origin->owner, sandbox_free);
    buffer_clear(&origin->environment);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Origin, origin_clear)

static void inherit(Sandbox *model, const Sandbox *owner, Buffer *environment)
{
    model->execution = owner->execution;
    model->resources = owner->resources;
    g_strlcpy(model->template, owner->template, NAME_SIZE);
    g_strlcpy(model->version, owner->version, NAME_SIZE);
    g_strlcpy(model->alias, owner->alias, sizeof model->alias);
    model->user = owner->user;
    model->directory = owner->directory;
    inherit_environment(model->environment, owner->environment, environment);
    model->environment = text_list_of(environment);
}

static bool use_version(Sandbox *model, Origin *origin, GError **error)
{
    const Version *version = origin->version;
    bool base = template_kind(version->id) == TEMPLATE_BASE;
    Placement placement;
    if (!scheduler_place(base ? NULL : &version->resources, &placement, error))
        return false;
    Sandbox first = {.user = version->defaults.user,
                     .directory = version->defaults.directory,
                     .resources = version->resources,
                     .environment = version->defaults.environment};
    scheduler_assign(&placement, &first.execution);
    g_strlcpy(first.template, origin->template.id, NAME_SIZE);
    g_strlcpy(first.alias, origin->template.name, sizeof first.alias);
    g_strlcpy(first.version, version->id, NAME_SIZE);
    inherit(model, &first, &origin->environment);
    return true;
}

/* A tenant's snapshot keeps its name when a shared template takes the same. */
static bool hides_snapshot(const char *tenant, const char *name, const Version *version)
{
    char snapshot[NAME_SIZE];
    return g_str_has_prefix(version->id, SHARED_VERSION_PREFIX) &&
           store_find_snapshot(tenant, name, snapshot, NULL) && *snapshot;
}

static bool find_origin(Sandbox *model, const char *name, Origin *origin, GError **error)
{
    g_autoptr(GError) fault = NULL;
    origin->version = templates_resolve(model->tenant, name, &origin->template, &fault);
    if (origin->version && !hides_snapshot(model->tenant, name, origin->version))
        return use_version(model, origin, error);
    if (origin->version || error_status(fault) == STATUS_NOT_FOUND)
        origin->owner = snapshots_find(model->tenant, name, model->source, fault ? NULL : &fault);
    if (origin->owner)
        inherit(model, origin->owner, &origin->environment);
    else
        g_propagate_error(error, g_steal_pointer(&fault));
    return origin->owner != NULL;
}

static bool has_moved(const char *tenant, const char *name, const Origin *origin)
{
    if (!origin->version || origin->owner)
        return false;
    g_autoptr(Version) current = templates_resolve(tenant, name, NULL, NULL);
    return !current || !g_str_equal(current->id, origin->version->id);
}

static Sandbox *create_new(const Sandbox *wish, const char *name, const json_t *settings,
                           GError **error)
{
    for (int lookups = 1;; lookups++) {
        Sandbox model = *wish;
        g_auto(Origin) origin = {0};
        if (!find_origin(&model, name, &origin, error) ||
            !policy_resolve(model.tenant, model.template, &model.policy, error) ||
            !policy_apply(&model.policy, settings, error))
            return NULL;
        g_autoptr(GError) fault = NULL;
        Sandbox *sandbox = create_from(&model, &fault);
        if (sandbox)
            return sandbox;
        if (error_status(fault) != STATUS_EXHAUSTED || lookups == MAX_LOOKUPS ||
            !has_moved(wish->tenant, name, &origin)) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return NULL;
        }
    }
}

Sandbox *create_sandbox(const Sandbox *wish, const char *origin, const json_t *settings,
                        GError **error)
{
    if (!*wish->idempotency_key)
        return create_new(wish, origin, settings, error);

    g_autofree char *name = g_strconcat(wish->tenant, "/", wish->idempotency_key, NULL);
    LOCK_NAME(name);
    g_autoptr(GError) fault = NULL;
    g_autoptr(Sandbox) earlier =
        store_get_by_idempotency_key(wish->tenant, wish->idempotency_key, &fault);
    if (error_status(fault) == STATUS_NO_SANDBOX)
        return create_new(wish, origin, settings, error);
    if (!earlier)
        g_propagate_error(error, g_steal_pointer(&fault));
    else if (earlier->desired == STATE_DELETED)
        fail(error, STATUS_CONFLICT, "the sandbox made with this Idempotency-Key has been killed");
    else
        return lifecycle_hold(wish->tenant, earlier->execution.sandbox, error);
    return NULL;
}

static void create_child(void *result, void *model)
{
    Child *child = result;
    child->sandbox = create_from(model, &child->error);
}

/* The parent stays locked, so that no kill takes the snapshot from under its children. */
bool create_forks(const char *tenant, const char *id, int64_t timeout_ms, Child *children,
                  unsigned count, GError **error)
{
    g_autoptr(Sandbox) parent = lifecycle_hold(tenant, id, error);
    SnapshotInfo snapshot;
    if (!parent || !snapshots_take_of(parent, true, REASON_FORK, &snapshot, error))
        return false;

    Sandbox model = *parent;
    g_strlcpy(model.source, snapshot.id, NAME_SIZE);
    model.timeout_ms = timeout_ms;
    model.idempotency_key = "";
    model.copies = count;
    model.parent = id;
    GThreadPool *creators = g_thread_pool_new(create_child, &model, FORK_THREADS, FALSE, NULL);
    for (unsigned i = 0; i < count; i++)
        g_thread_pool_push(creators, &children[i], NULL);
    g_thread_pool_free(creators, FALSE, TRUE);

    g_autofree char *message = g_strdup_printf("forked %u times from %s", count, snapshot.id);
    steps_save(parent, "forked", message, NULL);
    return true;
}
