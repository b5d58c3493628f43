/*
 * The sandboxes on this node, and the record of each that is persisted beside its disk. Requests
 * are compared with these and with nothing else. A sandbox is changed only under LOCK_NAME(its ID),
 * and read from any thread, as a copy.
 */
#pragma once

#include "node/vm.h"

typedef struct {
    Execution execution;
    char tenant[NAME_SIZE];
    Schedule schedule;
    VmRecord vm; /* its jail is empty unless there is a VM */

    /* The last snapshot that this state was saved as or started from, and the last with memory. */
    char latest[NAME_SIZE], checkpoint[NAME_SIZE];
    bool paused;  /* all of it is in `latest`; a VM, if it still has one, is frozen */
    bool crashed; /* its VM ended by itself */
    int64_t stopped_ms;
} SandboxRecord;

typedef struct {
    SandboxRecord record;
    /* May be NULL. Without the lock it may be used only on the loop, in the same turn. */
    Vm *vm;
} Sandbox;

static inline bool sandbox_runs(const Sandbox *sandbox)
{
    return sandbox->vm && !sandbox->record.paused;
}

/* A file in the sandbox's folder; with no name, the folder. */
char *registry_path(const char *id, const char *name);
#define SANDBOX_DISK "disk"
#define SANDBOX_RECORD "record"

/* For reading. */
int registry_open_disk(const Sandbox *sandbox, GError **error);

bool registry_get(const char *id, Sandbox *sandbox);
/* An array of Sandbox. */
GArray *registry_all(void);

bool registry_load(const char *id, SandboxRecord *record, GError **error);
bool registry_persist(const SandboxRecord *record, GError **error);
/* Both at once. What is in memory changes even if it cannot be persisted. */
bool registry_update(const Sandbox *sandbox, GError **error);
/* These two change only what is in memory. */
void registry_put(const Sandbox *sandbox);
void registry_remove(const char *id);
