#include "node/parallel.h"

#include "base/workers.h"

/* More than a small host has cores, since much of a step is waiting for the store. */
#define THREADS 8

typedef struct {
    ParallelStep step;
    void *data;
    size_t count, next, lanes;
    GError *failure;
} Job;

static GMutex mutex;
static GCond job_ended;
static GThreadPool *pool;

static bool take_index(Job *job, size_t *index)
{
    LOCK_MUTEX(&mutex);
    *index = job->next++;
    if (*index < job->count && !job->failure)
        return true;
    if (--job->lanes == 0)
        g_cond_broadcast(&job_ended);
    return false;
}

/* Goes to the back of the queue after each step, so that a long job does not hold up a short one.
 */
static void run_lane(void *data, void *unused)
{
    Job *job = data;
    size_t index;
    if (!take_index(job, &index))
        return;
    g_autoptr(GError) error = NULL;
    bool succeeded = job->step(job->data, index, &error);
    LOCK_MUTEX(&mutex);
    if (!succeeded && !job->failure)
        job->failure = g_steal_pointer(&error);
    g_thread_pool_push(pool, job, NULL);
}

bool parallel_for(size_t count, ParallelStep step, void *data, GError **error)
{
    Job job = {step, data, count, .lanes = MIN(count, THREADS)};
    LOCK_MUTEX(&mutex);
    if (!pool && !(pool = g_thread_pool_new(run_lane, NULL, THREADS, true, error)))
        return false;
    for (size_t i = 0; i < job.lanes; i++)
        g_thread_pool_push(pool, &job, NULL);
    while (job.lanes > 0)
        g_cond_wait(&job_ended, &mutex);
    if (job.failure)
        g_propagate_error(error, job.failure);
    return !job.failure;
}
