/*
 * Mark and sweep, one tenant at a time, while puts and fetches go on (see pins.h). Templates come
 * last, once every manifest that could pin one has been read. A sweep runs only after a complete
 * mark: what an unreadable manifest lists is unknown, and it may become readable again.
 */
#include "node/archive_collector.h"

#include <stdlib.h>

#include "base/error.h"
#include "base/log.h"
#include "base/workers.h"
#include "node/archive_layout.h"
#include "node/manifest.h"
#include "node/objects.h"

#define MIN_DELAY_US G_TIME_SPAN_SECOND
#define MAX_RETRY_DELAY_US G_TIME_SPAN_HOUR
/* The pause before a collection is this many times as long as the last one took. */
#define REST_FACTOR 10

typedef struct {
    const char *tenant;
    Keyring keyring;
    GArray *chunks;        /* the first 64 bits of each ID; a collision only spares a chunk */
    GHashTable *templates; /* the IDs that any tenant pins */
} Marks;

static GMutex mutex;
static GCond woken;
static bool wanted;

static void marks_clear(Marks *marks)
{
    keyring_clear(&marks->keyring);
    g_array_unref(marks->chunks);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Marks, marks_clear)

static uint64_t mark_of(const Chunk *chunk)
{
    uint64_t mark;
    memcpy(&mark, chunk->id, sizeof mark);
    return mark;
}

static int compare_marks(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static bool mark_snapshot(Marks *marks, ArchiveName name, GError **error)
{
    g_autofree char *key = manifest_key(name);
    g_auto(Manifest) manifest = {0};
    g_autoptr(GError) failure = NULL;
    if (!manifest_load(&marks->keyring, key, &manifest, &failure)) {
        if (error_status(failure) == STATUS_NOT_FOUND)
            return true;
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    g_hash_table_add(marks->templates, g_strdup(manifest.template));
    g_autoptr(GArray) chunks = manifest_chunks(&manifest);
    for (unsigned i = 0; i < chunks->len; i++) {
        uint64_t mark = mark_of(&g_array_index(chunks, Chunk, i));
        g_array_append_val(marks->chunks, mark);
    }
    return true;
}

static bool mark_sandbox(Marks *marks, const char *sandbox, GError **error)
{
    g_autofree char *prefix = g_strdup_printf(SNAPSHOTS_PREFIX, marks->tenant, sandbox);
    g_autoptr(Listing) snapshots = objects_list(prefix);
    for (const char *snapshot; (snapshot = listing_next(snapshots));) {
        /* The key is needed only if there is a manifest to read. */
        if (!*marks->keyring.tenant && !keyring_open(marks->tenant, &marks->keyring, error))
            return false;
        if (!mark_snapshot(marks, (ArchiveName){marks->tenant, sandbox, snapshot}, error))
            return false;
    }
    return listing_succeeded(snapshots, error);
}

static bool sweep_chunks(Marks *marks, GError **error)
{
    g_array_sort(marks->chunks, compare_marks);
    g_autofree char *prefix = g_strdup_printf(CHUNKS_PREFIX, marks->tenant);
    g_autoptr(Listing) names = objects_list(prefix);
    for (const char *name; (name = listing_next(names));) {
        Chunk chunk;
        if (!chunk_parse_name(name, &chunk) ||
            g_array_binary_search(marks->chunks, &(uint64_t){mark_of(&chunk)}, compare_marks, NULL))
            continue;
        g_autofree char *key = chunk_key(marks->tenant, &chunk);
        if (!pins_remove_unless_pinned(key, error))
            return false;
    }
    return listing_succeeded(names, error);
}

static bool collect_tenant(const char *tenant, GHashTable *templates, GError **error)
{
    g_auto(Marks) marks = {tenant, .chunks = g_array_new(false, false, sizeof(uint64_t)),
                           .templates = templates};
    g_autofree char *prefix = g_strdup_printf(SANDBOXES_PREFIX, tenant);
    g_autoptr(Listing) sandboxes = objects_list(prefix);
    for (const char *sandbox; (sandbox = listing_next(sandboxes));)
        if (!mark_sandbox(&marks, sandbox, error))
            return false;
    return listing_succeeded(sandboxes, error) && sweep_chunks(&marks, error);
}

static bool sweep_templates(GHashTable *templates, GError **error)
{
    g_autofree char *prefix = g_strdup_printf(SNAPSHOTS_PREFIX, TEMPLATES_OWNER, TEMPLATES_OWNER);
    g_autoptr(Listing) ids = objects_list(prefix);
    bool swept = false;
    for (const char *id; (id = listing_next(ids));) {
        if (g_hash_table_contains(templates, id))
            continue;
        g_autofree char *key = manifest_key(ARCHIVE_TEMPLATE(id));
        if (!pins_remove_unless_pinned(key, error))
            return false;
        swept = true;
    }
    /* A crash must not bring back a manifest whose chunks are gone. */
    return listing_succeeded(ids, error) && (!swept || objects_settle(prefix, error));
}

/* Where a step reports: only the first failure is kept. */
static GError **unless_set(GError **failure)
{
    return *failure ? NULL : failure;
}

bool collector_run(GError **error)
{
    static GMutex one_at_a_time;
    LOCK_MUTEX(&one_at_a_time);
    g_autoptr(GHashTable) templates = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    GError *failure = NULL;

    pins_begin_collection(collector_wake);
    g_autoptr(Listing) tenants = objects_list(TENANTS_PREFIX);
    for (const char *tenant; (tenant = listing_next(tenants));)
        if (!g_str_equal(tenant, TEMPLATES_OWNER))
            collect_tenant(tenant, templates, unless_set(&failure));
    if (!failure && listing_succeeded(tenants, &failure))
        sweep_templates(templates, &failure);
    collect_tenant(TEMPLATES_OWNER, templates, unless_set(&failure));
    pins_end_collection();

    objects_tidy(TENANTS_PREFIX, unless_set(&failure));
    if (failure)
        g_propagate_error(error, failure);
    return !failure;
}

void collector_wake(void)
{
    LOCK_MUTEX(&mutex);
    wanted = true;
    g_cond_signal(&woken);
}

/* Waits to be woken, or for the time of a retry unless that is 0, and then rests. */
static void await_turn(int64_t retry_us, int64_t rest_us)
{
    int64_t deadline = retry_us > 0 ? g_get_monotonic_time() + retry_us : G_MAXINT64;
    LOCK_MUTEX(&mutex);
    while (!wanted && g_cond_wait_until(&woken, &mutex, deadline))
        continue;
    deadline = g_get_monotonic_time() + rest_us;
    while (g_cond_wait_until(&woken, &mutex, deadline))
        continue;
    wanted = false;
}

static void *collect_for_ever(void *unused)
{
    for (int64_t retry_us = 0;;) {
        int64_t start = g_get_monotonic_time();
        g_autoptr(GError) error = NULL;
        if (collector_run(&error)) {
            retry_us = 0;
        } else {
            log_warning("some unused objects stay in the store: %s", error->message);
            retry_us = CLAMP(retry_us * 4, MIN_DELAY_US, MAX_RETRY_DELAY_US);
        }
        int64_t rest_us = REST_FACTOR * (g_get_monotonic_time() - start);
        await_turn(retry_us, MAX(rest_us, MIN_DELAY_US));
    }
    return NULL;
}

void collector_start(void)
{
    g_thread_unref(g_thread_new("collector", collect_for_ever, NULL));
}
