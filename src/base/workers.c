#include "base/workers.h"

struct Workers {
    GThreadPool *pool;
    GMutex mutex;
    GHashTable *turns; /* for each name with a job in the pool, a queue of those after it */
};

typedef struct {
    Callback work, done;
    void *data;
    char *name; /* the key in `turns`, or NULL */
} Job;

struct NameLock {
    char *name;
    GMutex mutex;
    unsigned users;
};

static GMutex name_locks_mutex;
static GHashTable *name_locks;

static void pass_turn(Workers *workers, const char *name)
{
    LOCK_MUTEX(&workers->mutex);
    Job *next = g_queue_pop_head(g_hash_table_lookup(workers->turns, name));
    if (next)
        g_thread_pool_push(workers->pool, next, NULL);
    else
        g_hash_table_remove(workers->turns, name);
}

static void run_job(void *item, void *workers)
{
    g_autofree Job *job = item;
    job->work(job->data);
    if (job->done)
        loop_post(job->done, job->data);
    if (job->name)
        pass_turn(workers, job->name);
}

Workers *workers_new(int threads)
{
    Workers *workers = g_new0(Workers, 1);
    workers->turns =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_queue_free);
    /* Exclusive threads exist from the start, so no request pays for making one. */
    workers->pool = g_thread_pool_new(run_job, workers, threads, TRUE, NULL);
    return workers;
}

void workers_run(Workers *workers, Callback work, Callback done, void *data)
{
    Job job = {work, done, data};
    g_thread_pool_push(workers->pool, g_memdup2(&job, sizeof job), NULL);
}

bool workers_run_in_turn(Workers *workers, const char *name, unsigned limit, Callback work,
                         Callback done, void *data)
{
    LOCK_MUTEX(&workers->mutex);
    void *key, *waiting;
    if (!g_hash_table_lookup_extended(workers->turns, name, &key, &waiting)) {
        Job job = {work, done, data, g_strdup(name)};
        g_hash_table_insert(workers->turns, job.name, g_queue_new());
        g_thread_pool_push(workers->pool, g_memdup2(&job, sizeof job), NULL);
        return true;
    }
    if (g_queue_get_length(waiting) >= limit)
        return false;
    g_queue_push_tail(waiting, g_memdup2(&(Job){work, done, data, key}, sizeof(Job)));
    return true;
}

unsigned workers_backlog(Workers *workers)
{
    return g_thread_pool_unprocessed(workers->pool);
}

void latch_open(Latch *latch)
{
    LOCK_MUTEX(&latch->mutex);
    latch->open = true;
    g_cond_broadcast(&latch->condition);
}

void latch_wait(Latch *latch)
{
    LOCK_MUTEX(&latch->mutex);
    while (!latch->open)
        g_cond_wait(&latch->condition, &latch->mutex);
}

void latch_clear(Latch *latch)
{
    g_cond_clear(&latch->condition);
    g_mutex_clear(&latch->mutex);
}

static NameLock *acquire(const char *name, bool wait)
{
    g_autoptr(GMutexLocker) table = g_mutex_locker_new(&name_locks_mutex);
    if (!name_locks)
        name_locks = g_hash_table_new(g_str_hash, g_str_equal);
    NameLock *lock = g_hash_table_lookup(name_locks, name);
    if (lock && !wait)
        return NULL;
    if (lock) {
        lock->users++;
        g_clear_pointer(&table, g_mutex_locker_free);
    } else {
        lock = g_new0(NameLock, 1);
        *lock = (NameLock){g_strdup(name), .users = 1};
        g_hash_table_insert(name_locks, lock->name, lock);
    }
    g_mutex_lock(&lock->mutex);
    return lock;
}

NameLock *name_lock(const char *name)
{
    return acquire(name, true);
}

NameLock *name_try_lock(const char *name)
{
    return acquire(name, false);
}

void name_unlock(NameLock *lock)
{
    g_mutex_unlock(&lock->mutex);

    LOCK_MUTEX(&name_locks_mutex);
    if (--lock->users > 0)
        return;
    g_hash_table_remove(name_locks, lock->name);
    g_mutex_clear(&lock->mutex);
    g_free(lock->name);
    g_free(lock);
}
