/* Threads for straight-line code that blocks. */
#pragma once

#include "base/loop.h"

typedef struct Workers Workers;

Workers *workers_new(int threads);
/* From any thread: runs `work` on a worker, then `done`, unless NULL, on the loop. */
void workers_run(Workers *workers, Callback work, Callback done, void *data);
/*
 * The same for jobs that would wait for one another: of those with one name, one at a time has a
 * thread. False, and nothing runs, if `limit` of that name wait already.
 */
bool workers_run_in_turn(Workers *workers, const char *name, unsigned limit, Callback work,
                         Callback done, void *data);
/* The same, but `width` at a time have a thread: so that one name cannot take them all. */
bool workers_run_abreast(Workers *workers, const char *name, unsigned width, unsigned limit,
                         Callback work, Callback done, void *data);
/* How many jobs wait for a thread. */
unsigned workers_backlog(Workers *workers);

/* Lets one thread wait for another. A zeroed Latch is shut. */
typedef struct {
    GMutex mutex;
    GCond condition;
    bool open;
} Latch;

void latch_open(Latch *latch);
void latch_wait(Latch *latch);
void latch_clear(Latch *latch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Latch, latch_clear)

/* A lock for each name, so that operations on one sandbox take turns. */
typedef struct NameLock NameLock;

NameLock *name_lock(const char *name);
/* NULL if anybody holds the lock or waits for it. */
NameLock *name_try_lock(const char *name);
void name_unlock(NameLock *lock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NameLock, name_unlock)
/* Holds the lock until the end of the scope. */
#define LOCK_NAME(name) G_GNUC_UNUSED g_autoptr(NameLock) held_name = name_lock(name)
#define LOCK_MUTEX(mutex) \
    G_GNUC_UNUSED g_autoptr(GMutexLocker) held_mutex = g_mutex_locker_new(mutex)
