/*
 * What the services ask of the node manager, the only root process. Each request is one
 * fixed-size datagram with descriptors, and gets one such reply, in order.
 */
#pragma once

#include <glib.h>

#include "base/fd.h"
#include "wire/execution.h"

#define MANAGER_PROTOCOL_VERSION 1

typedef enum {
    /* The node's. */
    MANAGER_LAUNCH = 1, /* sends LAUNCH_FD_*; gets JailFacts and a pidfd for each JailMember */
    MANAGER_INSPECT,  /* gets the same, read afresh, with no gateway if that has gone; fails for the
                         others */
    MANAGER_MEMORY,   /* gets MEMORY_FD_* of the VMM */
    MANAGER_PRIORITY, /* applies limits.background */
    MANAGER_DESTROY,  /* kills the jail, and removes it once empty; no error if there is none */
    MANAGER_GATEWAY,  /* sends a bound socket; replaces the gateway; gets as MANAGER_INSPECT */
    /* The control plane's. */
    MANAGER_CERTIFICATE, /* gets the operator's certificate and key files, opened afresh */
} ManagerOp;

typedef enum {
    JAIL_VMM,
    JAIL_BRIDGE,
    JAIL_GATEWAY,
    JAIL_MEMBER_COUNT,
} JailMember;

/* What the node sends with MANAGER_LAUNCH. */
enum {
    LAUNCH_FD_MONITOR,
    LAUNCH_FD_MEMORY,
    LAUNCH_FD_DISK,
    LAUNCH_FD_BRIDGE_SOCKET, /* bound; each member listens as itself before its exec */
    LAUNCH_FD_GATEWAY_SOCKET,
    LAUNCH_FD_COUNT,
};

/* What the members start with. The VMM's standard output and error lead to BRIDGE_FD_CONSOLE. */
enum {
    VMM_FD_MONITOR = 3,
    VMM_FD_MEMORY,
    VMM_FD_DISK,
    VMM_FD_CHANNEL, /* a stream socket pair with BRIDGE_FD_CHANNEL */
    VMM_FD_TAP,
    VMM_FD_KVM, /* only where the accelerator is KVM */
};

enum {
    BRIDGE_FD_LISTENER = 3,
    BRIDGE_FD_CHANNEL,
    BRIDGE_FD_GATEWAYS, /* listens; root connects each new GATEWAY_FD_BRIDGE to it */
    BRIDGE_FD_CONSOLE,
};

enum {
    GATEWAY_FD_LISTENER = 3,
    GATEWAY_FD_BRIDGE,
    /* These four are of the jail's network. */
    GATEWAY_FD_TCP,         /* listens for every address and port */
    GATEWAY_FD_UDP,         /* the same, with IP_RECVORIGDSTADDR */
    GATEWAY_FD_PACKETS,     /* raw, for sending */
    GATEWAY_FD_STEERING,    /* while this is open, the guest's traffic leads to the first two */
    GATEWAY_FD_AUTHORITIES, /* UPSTREAM_AUTHORITIES_FILE */
};

/* The files of these names under /proc/PID. Only the last can be written. */
enum {
    MEMORY_FD_MAPS,
    MEMORY_FD_PAGEMAP,
    MEMORY_FD_MEM,
    MEMORY_FD_COUNT,
};

/* For all members together. */
typedef struct {
    uint64_t memory_bytes;
    uint32_t cpu_percent; /* 100 is one core */
    uint32_t tasks;
    uint32_t background; /* unless 0, runs only when other jails and the services do not */
} JailLimits;

typedef struct {
    uint32_t version, op;
    char jail[NAME_SIZE]; /* chosen by the node, never used twice */
    /* The rest is for MANAGER_LAUNCH. */
    JailLimits limits;
    char runtime[NAME_SIZE];
    uint32_t arguments_size;
    char arguments[4096]; /* of RUNTIME_VMM, after its name, as a TextList */
} ManagerRequest;

typedef struct {
    uint32_t pid, uid;
    uint64_t start_ticks;
    uint64_t program_device, program_inode;
} ProcessFacts;

typedef struct {
    ProcessFacts members[JAIL_MEMBER_COUNT];
    uint64_t vmm_channel_inode;   /* the socket at VMM_FD_CHANNEL */
    uint64_t bridge_channel_peer; /* the kernel's peer of the socket at BRIDGE_FD_CHANNEL */
} JailFacts;

typedef struct {
    uint32_t status;
    char message[256];
    JailFacts facts;
} ManagerReply;

/* From any thread: asks on SERVICE_FD_MANAGER and waits. `send`, `facts`, `got` may be NULL. */
bool manager_call(ManagerRequest *request, const FdList *send, JailFacts *facts, FdList *got,
                  GError **error);
