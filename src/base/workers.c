#include "base/workers.h"

struct Workers {
    GThreadPool *pool;
    GMutex mutex;
    GHashTable *turns; /* of Turns, for each name with a job in the pool */
};

typedef struct {
    char *name;
    unsigned in_pool;
    GQueue waiting;
} Turns;

typedef struct {
    Callback work, done;
    void *data;
    Turns *turns; /* or NULL */
} Job;

struct NameLock {
    char *name;
    GMutex mutex;
    unsigned users;
};

static GMutex name_locks_mutex;
static GHashTable *name_locks;

static void pass_turn(Workers *workers, Turns *turns)
{
    LOCK_MUTEX(&workers->mutex);
    Job *next = g_queue_pop_head(&turns->waiting);
    if (next)
        g_thread_pool_push(workers->pool, next, NULL);
    else if (--turns->in_pool == 0)
        g_hash_table_remove(workers->turns, turns->name);
}

static void run_job(void *item, void *workers)
{
    g_autofree Job *job = item;
    job->work(job->data);
    if (job->done)
        loop_post(job->done, job->data);
    if (job->turns)
        pass_turn(workers, job->turns);
}

Workers *workers_new(int threads)
{
    Workers *workers = g_new0(Workers, 1);
    workers->turns = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    /* Exclusive threads exist from the start, so no request pays for making one. */
    workers->pool = g_thread_pool_new(run_job, workers, threads, TRUE, NULL);
    return workers;
}

void workers_run(Workers *workers, Callback work, Callback done, void *data)
{
    Job job = {work, done, data};
    g_thread_pool_push(workers->pool, g_memdup2(&job, sizeof job), NULL);
}

bool workers_run_abreast(Workers *workers, const char *name, unsigned width, unsigned limit,
                         Callback work, Callback done, void *data)
{
    LOCK_MUTEX(&workers->mutex);
    Turns *turns = g_hash_table_lookup(workers->turns, name);
    if (!turns) {
        turns = g_new(Turns, 1);
        *turns = (Turns){g_strdup(name)};
        g_hash_table_insert(workers->turns, turns->name, turns);
    }
    Job job = {work, done, data, turns};
    if (turns->in_pool < width) {
        turns->in_pool++;
        g_thread_pool_push(workers->pool, g_memdup2(&job, sizeof job), NULL);
        return true;
    }
    if (turns->waiting.length >= limit)
        return false;
    g_queue_push_tail(&turns->waiting, g_memdup2(&job, sizeof job));
    return true;
}

bool workers_run_in_turn(Workers *workers, const char *name, unsigned limit, Callback work,
                         Callback done, void *data)
{
    return workers_run_abreast(workers, name, 1, limit, work, done, data);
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
