#include "node/pool.h"

#include "base/log.h"
#include "node/capacity.h"
#include "node/demand.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/report.h"
#include "node/restore.h"
#include "node/template.h"

/* A create is mostly followed by its first command, or by more creates. */
#define QUIET_US (50 * G_TIME_SPAN_MILLISECOND)
/* What most commands do: start a program, wait for it, and write a file. */
#define WARM_UP "sleep 0.001 && echo >.warm && rm .warm"
/* A template's own processes may be watching its files. */
#define GENTLE_WARM_UP "sleep 0.001; echo"
#define RETRY_US (5 * G_TIME_SPAN_SECOND)
#define REVIEW_US G_TIME_SPAN_SECOND
#define STUCK_US (5 * G_TIME_SPAN_SECOND)

/* Only the thread that refills one frees it. */
typedef struct {
    char template[NAME_SIZE];
    GQueue ready;
    Demand demand;
} Pool;

static struct {
    GMutex mutex;
    GCond changed, added;
    Pool base;
    GQueue others; /* of Pool, the longest without a refill first */
    unsigned takers, restores, restores_done;
    GCond restored;
    gint64 not_before;
} pools;

static Vm *restore(const Snapshot *template, bool background, GError **error)
{
    g_autoptr(Vm) vm = restore_launch(template, background, error);
    return vm && restore_finish(vm, template, error) ? g_steal_pointer(&vm) : NULL;
}

static bool warm_up(const Pool *pool, Vm *vm, GError **error)
{
    if (pool != &pools.base)
        return guest_rehearse_gently(vm, GENTLE_WARM_UP, error);
    return guest_rehearse(vm, WARM_UP, error) && guest_rehearse(vm, "echo", error);
}

/*
 * Whatever a VM does for the first time pays for page faults and, under emulation, for translation.
 * The last activation also clears away the commands, which the real one would otherwise have to.
 */
static Vm *prepare(const Pool *pool, GError **error)
{
    g_autofree char *dir = template_path(pool->template);
    g_autoptr(Snapshot) template = snapshot_open(dir, SNAPSHOT_FLAT, error);
    g_autoptr(Vm) vm = template ? restore(template, true, error) : NULL;
    if (!vm || !warm_up(pool, vm, error) || !vmm_freeze(vm->vmm, error) ||
        !vmm_thaw(vm->vmm, error) || !guest_rehearse(vm, NULL, error) ||
        !vmm_freeze(vm->vmm, error) || !vm_set_background(vm, false, error))
        return NULL;
    return g_steal_pointer(&vm);
}

/* From here to choose_pool(), with the mutex held. */
static Pool *find_pool(const char *template)
{
    for (GList *link = pools.others.head; link; link = link->next)
        if (g_str_equal(((Pool *)link->data)->template, template))
            return link->data;
    return g_str_equal(pools.base.template, template) ? &pools.base : NULL;
}

static bool has_room(const Pool *pool)
{
    return pool->ready.length < pool->demand.granted;
}

/* Creates come first. */
static void wait_for_quiet(void)
{
    for (;;) {
        if (pools.takers > 0)
            g_cond_wait(&pools.changed, &pools.mutex);
        else if (g_get_monotonic_time() < pools.not_before)
            g_cond_wait_until(&pools.changed, &pools.mutex, pools.not_before);
        else
            return;
    }
}

static void take_surplus(Pool *pool, GQueue *surplus)
{
    while (pool->ready.length > pool->demand.granted)
        g_queue_push_tail(surplus, g_queue_pop_head(&pool->ready));
}

static void share_budget(GQueue *surplus)
{
    /* Until its next create a pool then wants nothing, or it would fill and empty in turns. */
    unsigned limit = capacity_memory_is_short() ? 0 : pools.base.demand.granted;
    g_autoptr(GPtrArray) demands = g_ptr_array_new();
    for (GList *link = pools.others.head; link; link = link->next) {
        Demand *demand = &((Pool *)link->data)->demand;
        demand_age(demand, node.config->pool_keep_seconds * G_TIME_SPAN_SECOND,
                   g_get_monotonic_time());
        demand->wanted = MIN(demand->wanted, limit);
        g_ptr_array_add(demands, demand);
    }
    demand_share((Demand **)demands->pdata, demands->len, node.config->pool_memory_mib);
    for (GList *link = pools.others.head; link; link = link->next)
        take_surplus(link->data, surplus);
}

/* Also frees the pools that are no longer wanted, which share_budget() has emptied. */
static Pool *choose_pool(void)
{
    for (unsigned left = pools.others.length; left > 0; left--) {
        Pool *pool = g_queue_pop_head(&pools.others);
        if (pool->demand.wanted == 0) {
            g_free(pool);
            continue;
        }
        g_queue_push_tail(&pools.others, pool);
        if (has_room(pool))
            return pool;
    }
    return NULL;
}

/* Takes the VM if there is still room. */
static void offer(Pool *pool, Vm **vm)
{
    LOCK_MUTEX(&pools.mutex);
    if (has_room(pool))
        g_queue_push_tail(&pool->ready, g_steal_pointer(vm));
}

static bool add_one(Pool *pool)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(Vm) vm = prepare(pool, &error);
    if (!vm) {
        log_warning("cannot refill the pool of %s: %s", pool->template, error->message);
        return false;
    }
    offer(pool, &vm);
    return true;
}

static void wait_for_room_in_base(void)
{
    LOCK_MUTEX(&pools.mutex);
    for (wait_for_quiet(); !has_room(&pools.base); wait_for_quiet())
        g_cond_wait(&pools.changed, &pools.mutex);
}

static void *refill_base(void *unused)
{
    for (;;) {
        wait_for_room_in_base();
        if (add_one(&pools.base))
            report_info();
        else
            g_usleep(RETRY_US);
    }
    return NULL;
}

/* Returns a pool that has room, or VMs that must go, or both. */
static Pool *wait_for_work(GQueue *surplus)
{
    LOCK_MUTEX(&pools.mutex);
    for (;;) {
        while (pools.others.length == 0)
            g_cond_wait(&pools.added, &pools.mutex);
        wait_for_quiet();
        share_budget(surplus);
        Pool *pool = choose_pool();
        if (pool || surplus->length > 0)
            return pool;
        g_cond_wait_until(&pools.changed, &pools.mutex, g_get_monotonic_time() + REVIEW_US);
    }
}

static void *refill_others(void *unused)
{
    for (;;) {
        GQueue surplus = G_QUEUE_INIT;
        Pool *pool = wait_for_work(&surplus);
        g_queue_clear_full(&surplus, (GDestroyNotify)vm_destroy);
        if (pool && !add_one(pool))
            pool_drop(pool->template);
    }
    return NULL;
}

void pool_start(const Snapshot *base)
{
    g_mutex_lock(&pools.mutex);
    g_strlcpy(pools.base.template, base->record.info.id, NAME_SIZE);
    g_mutex_unlock(&pools.mutex);

    pool_resize(node.config->pool_size);
    g_thread_unref(g_thread_new("pool", refill_base, NULL));
    g_thread_unref(g_thread_new("pools", refill_others, NULL));
}

static void count_taker(int change)
{
    LOCK_MUTEX(&pools.mutex);
    pools.takers += change;
    pools.not_before = MAX(pools.not_before, g_get_monotonic_time() + QUIET_US);
    if (pools.takers == 0)
        g_cond_broadcast(&pools.changed);
}

static Vm *pop(const Snapshot *template)
{
    LOCK_MUTEX(&pools.mutex);
    Pool *pool = find_pool(template->record.info.id);
    if (!pool) {
        pool = g_new0(Pool, 1);
        g_strlcpy(pool->template, template->record.info.id, NAME_SIZE);
        pool->demand.memory_mib = template->record.machine.resources.memory_mib;
        g_queue_push_head(&pools.others, pool);
        g_cond_signal(&pools.added);
    }
    if (pool != &pools.base)
        demand_note_create(&pool->demand, pool->ready.length == 0, pools.base.demand.granted,
                           g_get_monotonic_time());
    return g_queue_pop_head(&pool->ready);
}

static Vm *thaw_pooled(const Snapshot *template)
{
    for (Vm *vm; (vm = pop(template)); vm_destroy(vm)) {
        g_autoptr(GError) error = NULL;
        if (vm_alive(vm) && vmm_thaw(vm->vmm, &error))
            return vm;
        log_warning("dropped a pooled VM: %s",
                    error ? error->message : "a process of it has ended");
    }
    return NULL;
}

/*
 * With more at once than there are cores, each guest's CPUs spin waiting for one another. But
 * guests that never answer keep nobody out.
 */
static void wait_for_turn(void)
{
    LOCK_MUTEX(&pools.mutex);
    while (pools.restores >= g_get_num_processors()) {
        unsigned done = pools.restores_done;
        if (!g_cond_wait_until(&pools.restored, &pools.mutex, g_get_monotonic_time() + STUCK_US) &&
            pools.restores_done == done)
            break;
    }
    pools.restores++;
}

static Vm *restore_in_turn(const Snapshot *template, GError **error)
{
    wait_for_turn();
    Vm *vm = restore(template, false, error);
    LOCK_MUTEX(&pools.mutex);
    pools.restores--;
    pools.restores_done++;
    g_cond_signal(&pools.restored);
    return vm;
}

Vm *pool_take(const Snapshot *template, GError **error)
{
    count_taker(1);
    Vm *vm = thaw_pooled(template);
    if (!vm)
        vm = restore_in_turn(template, error);
    count_taker(-1);
    return vm;
}

void pool_drop(const char *template)
{
    LOCK_MUTEX(&pools.mutex);
    Pool *pool = find_pool(template);
    if (pool)
        pool->demand.wanted = pool->demand.granted = 0;
    g_cond_broadcast(&pools.changed);
}

void pool_resize(unsigned size)
{
    GQueue surplus = G_QUEUE_INIT;
    g_mutex_lock(&pools.mutex);
    pools.base.demand.granted = size;
    take_surplus(&pools.base, &surplus);
    share_budget(&surplus);
    g_cond_broadcast(&pools.changed);
    g_mutex_unlock(&pools.mutex);

    g_queue_clear_full(&surplus, (GDestroyNotify)vm_destroy);
    report_info();
}

void pool_count(uint32_t *size, uint32_t *ready)
{
    LOCK_MUTEX(&pools.mutex);
    *size = pools.base.demand.granted;
    *ready = pools.base.ready.length;
}
