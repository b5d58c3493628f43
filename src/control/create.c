#include "control/create.h"

#include "base/error.h"
#include "base/random.h"
#include "control/egress/change.h"
#include "control/lifecycle.h"
#include "control/scheduler.h"
#include "control/snapshots.h"
#include "control/steps.h"

/* 100 random bits. */
#define ID_LENGTH 20
#define FORK_THREADS 8

/* `model` has all but what is particular to each new sandbox. */
static Sandbox *create_from(const Sandbox *model, GError **error)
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
    if (!network_note_initial(sandbox, error) || !store_insert(sandbox, error))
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

/* The owner's variables, but for those that the new sandbox sets itself. */
static void inherit_environment(TextList own, TextList inherited, Buffer *environment)
{
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const TextList lists[] = {own, inherited};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        TEXT_LIST_FOREACH (variable, lists[i])
            if (g_hash_table_add(names, variable_name(variable)))
                text_list_add(environment, variable);
}

static void inherit(Sandbox *model, const Sandbox *owner, Buffer *environment)
{
    model->execution = owner->execution;
    model->resources = owner->resources;
    g_strlcpy(model->template, owner->template, NAME_SIZE);
    inherit_environment(model->environment, owner->environment, environment);
    model->environment = text_list_of(environment);
}

static bool find_origin(Sandbox *model, const char *name, Buffer *environment, GError **error)
{
    Placement placement;
    g_autoptr(GError) fault = NULL;
    if (scheduler_place(name, &placement, &fault)) {
        g_strlcpy(model->template, name, NAME_SIZE);
        g_strlcpy(model->execution.node, placement.node, NAME_SIZE);
        g_strlcpy(model->execution.substrate, placement.substrate, NAME_SIZE);
        model->resources = placement.resources;
        return true;
    }
    g_autoptr(Sandbox) owner = error_status(fault) == STATUS_NOT_FOUND
                                   ? snapshots_find(model->tenant, name, model->source, NULL)
                                   : NULL;
    if (owner)
        inherit(model, owner, environment);
    else
        g_propagate_error(error, g_steal_pointer(&fault));
    return owner != NULL;
}

static Sandbox *create_new(const Sandbox *wish, const char *origin, const json_t *settings,
                           GError **error)
{
    Sandbox model = *wish;
    auto_buffer Buffer environment = {0};
    if (!find_origin(&model, origin, &environment, error) ||
        !policy_resolve(model.tenant, model.template, &model.policy, error) ||
        !policy_apply(&model.policy, settings, error))
        return NULL;
    return create_from(&model, error);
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
    GThreadPool *creators = g_thread_pool_new(create_child, &model, FORK_THREADS, FALSE, NULL);
    for (unsigned i = 0; i < count; i++)
        g_thread_pool_push(creators, &children[i], NULL);
    g_thread_pool_free(creators, FALSE, TRUE);

    g_autofree char *message = g_strdup_printf("forked %u times from %s", count, snapshot.id);
    steps_save(parent, "forked", message, NULL);
    return true;
}
