#include "control/builder.h"

#include "base/error.h"
#include "base/log.h"
#include "control/create.h"
#include "control/lifecycle.h"
#include "control/nodes.h"
#include "control/scheduler.h"

/* Its timeout is a lease, which a thread renews for as long as the builder is held. */
#define LEASE_SECONDS 60
#define LEASE_MS (LEASE_SECONDS * INT64_C(1000))
#define RENEW_US (LEASE_SECONDS * G_TIME_SPAN_SECOND / 6)

typedef struct {
    Builder builder;
    char tenant[NAME_SIZE];
    uint64_t generation;
    GThread *renewer;
    GAsyncQueue *stop;
} Held;

static void *renew_lease(void *data)
{
    Held *held = data;
    while (!g_async_queue_timeout_pop(held->stop, RENEW_US)) {
        g_autoptr(GError) error = NULL;
        if (!lifecycle_set_timeout(NULL, held->builder.id, LEASE_MS, true, &error) &&
            error_status(error) != STATUS_NO_SANDBOX)
            log_warning("builder %s: %s", held->builder.id, error->message);
    }
    return NULL;
}

static void name_layer(const char *tenant, Resources resources, const char *key,
                       char name[NAME_SIZE])
{
    g_autofree char *inputs = g_strdup_printf("%s %u %s", tenant, resources.disk_mib, key);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, inputs, -1);
    g_snprintf(name, NAME_SIZE, LAYER_PREFIX "%.48s", digest);
}

/* Leaves `*count` at how many of the first `*count` keys end with a layer that the node has. */
static bool find_layer(const BuilderWish *wish, const Placement *placement, Sandbox *model,
                       unsigned *count, GError **error)
{
    g_autoptr(GPtrArray) keys = g_ptr_array_new();
    TEXT_LIST_FOREACH (key, wish->layers)
        g_ptr_array_add(keys, (char *)key);

    for (; *count > 0; --*count) {
        g_autoptr(GError) fault = NULL;
        name_layer(wish->tenant, model->resources, keys->pdata[*count - 1], model->version);
        if (nodes_call_about(placement, wish->tenant, model->version, NODE_FIND_LAYER, &fault))
            return true;
        if (error_status(fault) != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
    g_strlcpy(model->version, wish->from ? wish->from->id : BLANK_TEMPLATE, NAME_SIZE);
    return true;
}

static Sandbox *create_builder(const BuilderWish *wish, unsigned *cached, GError **error)
{
    Placement placement;
    if (!scheduler_place(NULL, &placement, error))
        return NULL;
    Sandbox model = {
        .timeout_ms = LEASE_MS,
        .policy = {.on_timeout = ON_TIMEOUT_KILL, .expire_after_seconds = LEASE_SECONDS},
        .resources = wish->resources,
        .builder = true,
        .user = "root",
        .directory = "", /* so that a step with no folder runs in its user's home */
        .network = "",
        .idempotency_key = "",
        .host_mask = "",
    };
    g_strlcpy(model.tenant, wish->tenant, NAME_SIZE);
    scheduler_assign(&placement, &model.execution);

    for (*cached = (unsigned)text_list_count(wish->layers);; --*cached) {
        g_autoptr(GError) fault = NULL;
        if (!find_layer(wish, &placement, &model, cached, error))
            return NULL;
        Sandbox *sandbox = create_from(&model, &fault);
        /* The layer may have been evicted in between. */
        if (*cached > 0 && error_status(fault) == STATUS_NOT_FOUND)
            continue;
        if (fault)
            g_propagate_error(error, g_steal_pointer(&fault));
        return sandbox;
    }
}

Builder *builder_start(const BuilderWish *wish, GError **error)
{
    unsigned cached;
    g_autoptr(Sandbox) sandbox = create_builder(wish, &cached, error);
    if (!sandbox)
        return NULL;
    Held *held = g_new(Held, 1);
    *held = (Held){{.resources = sandbox->resources, .cached = cached},
                   .generation = sandbox->execution.generation,
                   .stop = g_async_queue_new()};
    g_strlcpy(held->builder.id, sandbox->execution.sandbox, NAME_SIZE);
    g_strlcpy(held->tenant, wish->tenant, NAME_SIZE);
    held->renewer = g_thread_new("builder", renew_lease, held);
    return &held->builder;
}

void builder_free(Builder *builder)
{
    g_autofree Held *held = (Held *)builder;
    g_async_queue_push(held->stop, held);
    /* If this fails, the lease runs out. */
    lifecycle_kill(NULL, builder->id, NULL);
    g_thread_join(held->renewer);
    g_async_queue_unref(held->stop);
}

/* It takes no lock, which would hold up the lease. */
static bool ask_node(const Builder *builder, NodeOp op, const char *name, GError **error)
{
    NodeStart request = {0};
    g_strlcpy(request.template, name, NAME_SIZE);
    g_autoptr(Sandbox) sandbox = lifecycle_get(NULL, builder->id, error);
    if (!sandbox)
        return false;
    /* One that has recovered from a crash has lost its processes, and maybe files. */
    g_autoptr(GError) fault = NULL;
    bool same = sandbox->execution.generation == ((const Held *)builder)->generation;
    if (same && nodes_call(sandbox, &(NodeCall){op, &node_start_schema, &request}, &fault))
        return true;
    if (!same || error_status(fault) == STATUS_REFRESH_ROUTE)
        return fail(error, STATUS_UNAVAILABLE, "the build's VM has ended unexpectedly");
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

bool builder_save_layer(Builder *builder, const char *key, GError **error)
{
    char name[NAME_SIZE];
    name_layer(((Held *)builder)->tenant, builder->resources, key, name);
    return ask_node(builder, NODE_SAVE_LAYER, name, error);
}

bool builder_reboot(Builder *builder, GError **error)
{
    g_autoptr(Sandbox) sandbox =
        lifecycle_pause(NULL, builder->id, false, error)
            ? lifecycle_connect(NULL, builder->id, LEASE_MS, false, &(bool){false}, error)
            : NULL;
    if (sandbox)
        ((Held *)builder)->generation++;
    return sandbox != NULL;
}

bool builder_publish(Builder *builder, const char *key, const VersionDefaults *defaults,
                     const Release *release, GError **error)
{
    g_autofree char *full_key = versions_qualify_key(key, error);
    if (!full_key)
        return false;
    Version version = {.key = full_key, .resources = builder->resources, .defaults = *defaults};
    g_strlcpy(version.tenant, ((Held *)builder)->tenant, NAME_SIZE);
    g_strlcpy(version.builder, builder->id, NAME_SIZE);
    return versions_add(&version, error) && ask_node(builder, NODE_PUBLISH, version.id, error) &&
           templates_release(release, version.id, error);
}
