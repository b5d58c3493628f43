#include "guest/job.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/timerfd.h>

#include "base/buffer.h"
#include "guest/failure.h"

/* Longer than a kernel tick, so that setting the timer seldom reprograms the hardware. */
#define PATIENCE_NS (8L * 1000 * 1000)
#define MAX_LATE (JOB_MAX_RUNNING - 16)
#define NICENESS (-10)
#define STACK_SIZE (256 * KIB)

/* These belong to the loop. */
static List waiting[JOB_RANK_COUNT];
static size_t late_count;
static size_t thread_count = 1;
static void (*flush_output)(void);

/* The job that the loop's thread is in. Whoever swaps it for NULL has the loop. */
static _Atomic(Job *) running;
static int patience_fd;
static pthread_mutex_t next_in_line = PTHREAD_MUTEX_INITIALIZER;

static pthread_mutex_t finished_mutex = PTHREAD_MUTEX_INITIALIZER;
static List finished;
static Poller finished_signal;

void job_start(Job *job)
{
    list_append(&waiting[job->rank], &job->link);
}

typedef struct {
    Job job;
    int fd;
} Closing;

static void close_descriptor(void *data)
{
    close(((Closing *)data)->fd);
}

void job_close_descriptor(int fd)
{
    if (fd < 0)
        return;
    Closing *closing = NEW(Closing);
    *closing = (Closing){{close_descriptor, free, closing}, fd};
    job_start(&closing->job);
}

static Job *take_finished(void)
{
    pthread_mutex_lock(&finished_mutex);
    Job *job = LIST_HEAD_ITEM(&finished, Job, link);
    if (job)
        link_remove(&job->link);
    pthread_mutex_unlock(&finished_mutex);
    return job;
}

static void complete_late_jobs(void *unused)
{
    for (Job *job; (job = take_finished());) {
        late_count--;
        job->done(job->data);
    }
}

static void hand_in(Job *job)
{
    pthread_mutex_lock(&finished_mutex);
    list_append(&finished, &job->link);
    pthread_mutex_unlock(&finished_mutex);
    eventfd_write(finished_signal.fd, 1);
}

static void set_patience(long nanoseconds)
{
    timerfd_settime(patience_fd, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, NULL);
}

static void wait_for_loop(void)
{
    uint64_t ticks;
    pthread_mutex_lock(&next_in_line);
    while (read(patience_fd, &ticks, sizeof ticks) < 0 || !atomic_exchange(&running, NULL))
        continue;
    pthread_mutex_unlock(&next_in_line);
    late_count++;
}

/* Ahead of the workload, which inherits none of this. */
static void raise_priority(void)
{
    sched_setscheduler(0, SCHED_OTHER | SCHED_RESET_ON_FORK, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, NICENESS);
}

static _Noreturn void serve(void);

/* Threads never end: a process that one has started would see that as its parent's death. */
static void *run_spare(void *unused)
{
    raise_priority();
    wait_for_loop();
    serve();
}

static bool ensure_spare(void)
{
    if (thread_count > late_count + 1)
        return true;
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    bool created = pthread_create(&thread, &attributes, run_spare, NULL) == 0;
    pthread_attr_destroy(&attributes);
    thread_count += created;
    return created;
}

static Job *next_job(void)
{
    static const size_t limits[JOB_RANK_COUNT] = {MAX_LATE, JOB_MAX_RUNNING, SIZE_MAX};
    JobRank rank = JOB_VITAL;
    while (rank > JOB_ORDINARY && !waiting[rank].first)
        rank--;
    if (!waiting[rank].first || late_count >= limits[rank] || !ensure_spare())
        return NULL;
    return LIST_HEAD_ITEM(&waiting[rank], Job, link);
}

static void run_job(Job *job)
{
    link_remove(&job->link);
    atomic_store(&running, job);
    set_patience(PATIENCE_NS);
    job->work(job->data);

    Job *expected = job;
    if (atomic_compare_exchange_strong(&running, &expected, NULL)) {
        job->done(job->data);
        flush_output();
        set_patience(0);
    } else {
        hand_in(job);
        wait_for_loop();
    }
}

static void serve(void)
{
    for (;;) {
        loop_turn(!next_job());
        flush_output();
        Job *job = next_job();
        if (job)
            run_job(job);
    }
}

void jobs_serve(void (*flush)(void))
{
    flush_output = flush;
    raise_priority();
    patience_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (patience_fd < 0 || !ensure_spare())
        die("cannot prepare a spare thread");
    poller_start(&finished_signal, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), EPOLLIN,
                 complete_late_jobs, NULL);
    serve();
}
