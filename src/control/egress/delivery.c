#include "control/egress/delivery.h"

#include "base/error.h"
#include "base/log.h"
#include "control/lifecycle.h"
#include "control/steps.h"
#include "control/table.h"

#define THREADS 8
/* Whoever makes a change delivers it; others look only after this. */
#define GRACE_MS 2000

typedef struct {
    uint64_t change;
    GMutex mutex;
    GError *error; /* the first */
} Delivery;

/*
 * A start reads the credentials after its step is stored, and this runs after the change is. So
 * either the start sees the change, or this sees the sandbox.
 */
static bool name_sandboxes(uint64_t change, GError **error)
{
    DbStatement statements[] = {
        DB_STATEMENT("INSERT INTO network_changes SELECT c.id, s.id, s.tenant, c.made_ms "
                     "FROM network_changes c, (SELECT id, tenant FROM sandboxes "
                     "  WHERE state = 'running' UNION SELECT id, tenant FROM sandboxes "
                     "  WHERE due_ms > 0 AND state IN "
                     "  ('creating', 'resuming', 'rolling_back', 'pausing')) s "
                     "WHERE c.id = ?1 AND c.sandbox = '' AND c.tenant IN ('', s.tenant) "
                     "ON CONFLICT DO NOTHING",
                     DB_NUMBER_OF(change)),
        DB_STATEMENT("DELETE FROM network_changes WHERE id = ?1 AND sandbox = ''",
                     DB_NUMBER_OF(change)),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error);
}

/* The record is saved first, because its revision is the policy's. */
static bool configure(const char *id, GError **error)
{
    g_autoptr(GError) fault = NULL;
    g_autoptr(Sandbox) sandbox = lifecycle_hold(NULL, id, &fault);
    if (sandbox && sandbox->state == STATE_RUNNING && steps_save(sandbox, NULL, NULL, &fault))
        steps_configure(sandbox, &fault);
    Status status = error_status(fault);
    return status == STATUS_OK || status == STATUS_NO_SANDBOX || status == STATUS_REFRESH_ROUTE ||
           fail(error, STATUS_UNAVAILABLE,
                "the change is stored, but has yet to reach sandbox %s: %s", id, fault->message);
}

static void deliver_one(void *id, void *data)
{
    Delivery *delivery = data;
    g_autoptr(GError) error = NULL;
    if (configure(id, &error) &&
        db_write(&DB_STATEMENT("DELETE FROM network_changes WHERE id = ?1 AND sandbox = ?2",
                               DB_NUMBER_OF(delivery->change), DB_TEXT_OF(id)),
                 1, false, &error))
        return;
    LOCK_MUTEX(&delivery->mutex);
    if (!delivery->error)
        delivery->error = g_steal_pointer(&error);
}

bool delivery_finish(uint64_t change, GError **error)
{
    if (!name_sandboxes(change, error))
        return false;
    g_autoptr(GPtrArray) ids = table_select_texts(
        DB_STATEMENT("SELECT sandbox FROM network_changes WHERE id = ?1", DB_NUMBER_OF(change)),
        error);
    if (!ids)
        return false;

    Delivery delivery = {change};
    GThreadPool *pool = g_thread_pool_new(deliver_one, &delivery, THREADS, FALSE, NULL);
    for (unsigned i = 0; i < ids->len; i++)
        g_thread_pool_push(pool, ids->pdata[i], NULL);
    g_thread_pool_free(pool, FALSE, TRUE);
    g_mutex_clear(&delivery.mutex);
    if (delivery.error)
        g_propagate_error(error, delivery.error);
    return !delivery.error;
}

static bool collect_change(const DbValue *row, void *changes)
{
    g_array_append_vals(changes, &row[0].number, 1);
    return true;
}

static void *finish_abandoned(void *unused)
{
    for (;;) {
        g_usleep(GRACE_MS * G_TIME_SPAN_MILLISECOND);
        g_autoptr(GError) error = NULL;
        g_autoptr(GArray) changes = g_array_new(FALSE, FALSE, sizeof(uint64_t));
        db_read(DB_STATEMENT("SELECT DISTINCT id FROM network_changes WHERE made_ms < ?1",
                             DB_NUMBER_OF(now_ms() - GRACE_MS)),
                collect_change, changes, &error);
        for (unsigned i = 0; i < changes->len; i++)
            delivery_finish(g_array_index(changes, uint64_t, i), error ? NULL : &error);
        if (error)
            log_warning("%s", error->message);
    }
    return NULL;
}

void delivery_start(void)
{
    g_thread_unref(g_thread_new("delivery", finish_abandoned, NULL));
}
