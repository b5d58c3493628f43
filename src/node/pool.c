#include "node/pool.h"

#include "base/log.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/report.h"
#include "node/restore.h"

/* A create is mostly followed by its first command, or by more creates. */
#define QUIET_US (50 * G_TIME_SPAN_MILLISECOND)
/* What most commands do: start a program, wait for it, and write a file. */
#define WARM_UP "sleep 0.001 && echo >.warm && rm .warm"
#define RETRY_US (5 * G_TIME_SPAN_SECOND)

static struct {
    GMutex mutex;
    GCond changed;
    GQueue ready;
    unsigned size;
    unsigned takers, restores;
    GCond restored;
    gint64 not_before;
} pool;

static Vm *restore(const Snapshot *template, bool background, GError **error)
{
    g_autoptr(Vm) vm = restore_launch(template, background, error);
    return vm && restore_finish(vm, template, error) ? g_steal_pointer(&vm) : NULL;
}

/*
 * Whatever a VM does for the first time pays for page faults and, under emulation, for translation.
 * The last activation also clears away the commands, which the real one would otherwise have to.
 */
static Vm *prepare(const Snapshot *template, GError **error)
{
    g_autoptr(Vm) vm = restore(template, true, error);
    if (!vm || !guest_rehearse(vm, WARM_UP, error) || !guest_rehearse(vm, "echo", error) ||
        !vmm_freeze(vm->vmm, error) || !vmm_thaw(vm->vmm, error) ||
        !guest_rehearse(vm, NULL, error) || !vmm_freeze(vm->vmm, error) ||
        !vm_set_background(vm, false, error))
        return NULL;
    return g_steal_pointer(&vm);
}

static void wait_for_turn(void)
{
    LOCK_MUTEX(&pool.mutex);
    for (;;) {
        if (pool.ready.length >= pool.size || pool.takers > 0)
            g_cond_wait(&pool.changed, &pool.mutex);
        else if (g_get_monotonic_time() < pool.not_before)
            g_cond_wait_until(&pool.changed, &pool.mutex, pool.not_before);
        else
            return;
    }
}

/* Takes the VM if there is still room. */
static void offer(Vm **vm)
{
    LOCK_MUTEX(&pool.mutex);
    if (!*vm)
        pool.not_before = g_get_monotonic_time() + RETRY_US;
    else if (pool.ready.length < pool.size)
        g_queue_push_tail(&pool.ready, g_steal_pointer(vm));
}

static void *refill(void *template)
{
    for (;;) {
        wait_for_turn();
        g_autoptr(GError) error = NULL;
        g_autoptr(Vm) vm = prepare(template, &error);
        if (!vm)
            log_warning("cannot refill the pool: %s", error->message);
        offer(&vm);
        report_info();
    }
    return NULL;
}

void pool_start(const Snapshot *template)
{
    pool_resize(node.config->pool_size);
    g_thread_unref(g_thread_new("pool", refill, (void *)template));
}

static Vm *pop_beyond(unsigned count)
{
    LOCK_MUTEX(&pool.mutex);
    return pool.ready.length > count ? g_queue_pop_head(&pool.ready) : NULL;
}

static void count_taker(int change)
{
    LOCK_MUTEX(&pool.mutex);
    pool.takers += change;
    pool.not_before = MAX(pool.not_before, g_get_monotonic_time() + QUIET_US);
    if (pool.takers == 0)
        g_cond_signal(&pool.changed);
}

static Vm *thaw_pooled(void)
{
    for (Vm *vm; (vm = pop_beyond(0)); vm_destroy(vm)) {
        g_autoptr(GError) error = NULL;
        if (vm_alive(vm) && vmm_thaw(vm->vmm, &error))
            return vm;
        log_warning("dropped a pooled VM: %s",
                    error ? error->message : "a process of it has ended");
    }
    return NULL;
}

/* With more at once than there are cores, each guest's CPUs spin waiting for one another. */
static Vm *restore_in_turn(const Snapshot *template, GError **error)
{
    g_mutex_lock(&pool.mutex);
    while (pool.restores >= g_get_num_processors())
        g_cond_wait(&pool.restored, &pool.mutex);
    pool.restores++;
    g_mutex_unlock(&pool.mutex);

    Vm *vm = restore(template, false, error);
    LOCK_MUTEX(&pool.mutex);
    pool.restores--;
    g_cond_signal(&pool.restored);
    return vm;
}

Vm *pool_take(const Snapshot *template, GError **error)
{
    count_taker(1);
    Vm *vm = thaw_pooled();
    if (!vm)
        vm = restore_in_turn(template, error);
    count_taker(-1);
    return vm;
}

void pool_resize(unsigned size)
{
    g_mutex_lock(&pool.mutex);
    pool.size = size;
    g_cond_signal(&pool.changed);
    g_mutex_unlock(&pool.mutex);

    for (Vm *vm; (vm = pop_beyond(size));)
        vm_destroy(vm);
    report_info();
}

void pool_count(uint32_t *size, uint32_t *ready)
{
    LOCK_MUTEX(&pool.mutex);
    *size = pool.size;
    *ready = pool.ready.length;
}
