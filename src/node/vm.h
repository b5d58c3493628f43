/*
 * One jail, with its VMM, bridge and gateway. It serves one execution and is never reused. A Vm has
 * one owner at a time, whose calls block and belong on a worker, unless said otherwise.
 */
#pragma once

#include "base/loop.h"
#include "node/vmm.h"
#include "wire/link.h"
#include "wire/manager.h"

/* What a guest's memory is a change of. Stored: only append. */
typedef enum {
    BASE_BLANK,
    BASE_OF_TEMPLATE,
    BASE_OWN, /* the file BASE_FILE, in the folder of the jail or the snapshot */
} MemoryBase;

#define BASE_FILE "base"
/* For vm_path(): where a disk is until a sandbox takes it. */
#define VM_DISK "disk"

/* What is persisted, so that a later node process can adopt the jail and verify it. */
typedef struct {
    char jail[NAME_SIZE];
    Machine machine;
    char template[NAME_SIZE]; /* the ID of the one that its disk comes from */
    uint32_t base;
    JailFacts facts; /* at the launch */
} VmRecord;

typedef struct {
    Link *link;
    bool verified;
} Connection;

typedef struct {
    VmRecord record;
    Vmm *vmm;
    int pidfds[JAIL_MEMBER_COUNT];

    /* The last checkpoint of its memory, and a hash of each page that this holds; or NULL. */
    char *checkpoint;
    uint64_t *page_hashes;

    Execution served;            /* by its gateway, once that is assigned */
    int64_t gateway_replaced_us; /* monotonic */

    /* The loop's. */
    Connection connections[JAIL_MEMBER_COUNT];
    Watch *watches[JAIL_MEMBER_COUNT];
    char owner[NAME_SIZE];
    void (*ended)(const char *owner);
} Vm;

typedef struct {
    Machine machine;
    int memory; /* the base, which the VMM may open again for reading */
    int disk;
    bool boot;
    bool background;
} VmLaunch;

/* Makes a jail's folder and picks its ID, but starts nothing. */
Vm *vm_new(GError **error);
/* Starts the processes, with the guest frozen. */
bool vm_launch(Vm *vm, const VmLaunch *launch, GError **error);
/* Takes over a jail whose processes are still those of the record. */
Vm *vm_adopt(const VmRecord *record, GError **error);

/* Kills the jail and frees all of it. */
void vm_destroy(Vm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Vm, vm_destroy)
/* The same for a jail that has no Vm. */
void vm_destroy_jail(const char *jail);
/* From any thread: only kills the processes, so that whoever waits for the guest gives up. */
void vm_interrupt(const char *jail);
/* Kills the processes, and waits until the VMM can no longer write its disk. */
bool vm_kill(Vm *vm, GError **error);

/* A file in the jail's folder, which goes with it. */
char *vm_path(const Vm *vm, const char *name);
char *vm_socket_path(const Vm *vm, JailMember member);

/* In the background it gets only the CPU time that nothing else wants. */
bool vm_set_background(Vm *vm, bool background, GError **error);
/* Gets the MEMORY_FD_* of the VMM. */
bool vm_open_memory(Vm *vm, FdList *fds, GError **error);
/* Checks with the kernel that each process is the one launched, and that the channel joins them. */
bool vm_verify(Vm *vm, GError **error);

/* From any thread: whether the VMM and the bridge live. */
bool vm_alive(const Vm *vm);
bool vm_has_gateway(const Vm *vm);
/* Starts a new gateway, which knows nothing. The last one is killed, if it still lives. */
bool vm_replace_gateway(Vm *vm, GError **error);

/* Runs `ended` on the loop whenever one of the three has gone. Returns at once. */
void vm_watch(Vm *vm, const char *owner, void (*ended)(const char *owner));
