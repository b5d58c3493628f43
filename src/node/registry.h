/*
 * The sandboxes on this node, and the record of each that is persisted beside its disk. Requests
 * are compared with these and with nothing else. A sandbox is changed only under LOCK_NAME(its ID),
 * and read from any thread, as a copy.
 */
#pragma once

#include "node/vm.h"

typedef struct {
    Execution execution;
    VmRecord vm; /* its jail is empty unless the sandbox runs */
    int64_t stopped_ms;
    bool crashed;
} SandboxRecord;

typedef struct {
    SandboxRecord record;
    /* NULL unless it runs. Without the lock it may be used only on the loop, in the same turn. */
    Vm *vm;
} Sandbox;

/* A file in the sandbox's folder; with no name, the folder. */
char *registry_path(const char *id, const char *name);
#define SANDBOX_DISK "disk"
#define SANDBOX_RECORD "record"

bool registry_get(const char *id, Sandbox *sandbox);
GStrv registry_ids(void);

bool registry_load(const char *id, SandboxRecord *record, GError **error);
bool registry_persist(const SandboxRecord *record, GError **error);
/* These two change only what is in memory. */
void registry_put(const Sandbox *sandbox);
void registry_remove(const char *id);
