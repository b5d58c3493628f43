/*
 * What the control plane asks of a node, over mutual TLS, and what a node asks of a gateway. Ops
 * are written as in guest.h. Every request about a sandbox is a NodeRequest, and may be repeated.
 */
#pragma once

#include "wire/capability.h"

/* The template that each node makes for itself. */
#define BASE_TEMPLATE "base"
/* Every tenant may use this one's templates. */
#define SHARED_TENANT "shared"
/* The size of the empty file system, before it has grown. */
#define BLANK_DISK_MIB 1024

/* What a sandbox starts from, which the start of its ID tells. */
typedef enum {
    TEMPLATE_BASE,    /* any build of it stands for the node's own */
    TEMPLATE_VERSION, /* what a builder has become */
    TEMPLATE_LAYER,   /* a builder's disk, in a node's cache */
    TEMPLATE_BLANK,   /* an empty file system */
} TemplateKind;

#define OWN_VERSION_PREFIX "version-"
#define SHARED_VERSION_PREFIX SHARED_TENANT "-"
#define LAYER_PREFIX "layer-"
#define BLANK_TEMPLATE "blank"

TemplateKind template_kind(const char *id);

typedef enum {
    /*
     * < NODE_TAG_SANDBOX for all that the node holds, NODE_TAG_TEMPLATE for each template, and
     * NODE_TAG_INFO; then each again whenever it changes other than on request.
     */
    NODE_REPORT = 1,
    NODE_RELAY, /* the request of `guest_op`; then as that op */
    NODE_POOL,  /* NodePool, with no NodeRequest around it; holds until the node restarts */

    /* For the execution that is to be; it replies once the guest has answered as that. */
    NODE_START, /* NodeStart; reply NodeOutcome */
    /* For the present execution. One that has ended by itself is STATUS_REFRESH_ROUTE. */
    NODE_SNAPSHOT,  /* NodeSave; reply SnapshotInfo, once it is durable */
    NODE_PAUSE,     /* NodeSave; ends the streams; reply SnapshotInfo, once it is durable */
    NODE_RESUME,    /* NodeStart; STATUS_NOT_FOUND unless it is paused in memory */
    NODE_CONFIGURE, /* NodeStart, for its schedule */
    /* For any execution that is not older than the node's. */
    NODE_SUSPEND,        /* NodeStart, for its head; reply SnapshotInfo, of the one to go on from */
    NODE_DELETE,         /* NodeDelete; ends the execution, and removes files and objects */
    NODE_LIST_SNAPSHOTS, /* < NODE_TAG_SNAPSHOT SnapshotInfo..., newest first */
    NODE_DELETE_SNAPSHOT, /* NodeDelete */

    /* For a builder's present execution. NodeStart, whose `template` is the ID of what is made. */
    NODE_SAVE_LAYER = 24,
    NODE_PUBLISH, /* ends the execution; replies once the version is durably stored */
    /* The ID of the layer or version stands in place of a sandbox's. */
    NODE_FIND_LAYER, /* STATUS_NOT_FOUND unless it is cached */
    NODE_REMOVE_VERSION,

    NODE_UPLINK = 32, /* with no NodeRequest; a tunnel for uplink.h */

    /* With a BlobRequest, and no NodeRequest around it. */
    NODE_BLOB_PUT = 40,
    NODE_BLOB_GET, /* reply the piece's contents */
    NODE_BLOB_REMOVE,

    /* The node's to a gateway, which also takes NODE_RELAY for GUEST_DIAL. */
    GATEWAY_ASSIGN = 64, /* GatewayAssignment; a gateway serves one execution for life */
    GATEWAY_UPLINK,      /* a tunnel for uplink.h */
    GATEWAY_CONFIGURE,   /* GatewayConfiguration; replies once that holds */
    GATEWAY_FLUSH,       /* replies once its audit entries have gone up */
} NodeOp;

typedef enum {
    NODE_TAG_INFO = 1,
    NODE_TAG_TEMPLATE,
    NODE_TAG_SANDBOX,
    NODE_TAG_SNAPSHOT,
} NodeTag;

typedef struct {
    char sandbox[NAME_SIZE];
    Bytes capability;
    uint32_t guest_op;
    uint32_t protocol; /* with GUEST_DIAL */
    Bytes body;
    char tenant[NAME_SIZE]; /* unless relayed: whose key its objects are under */
} NodeRequest;

typedef struct {
    uint32_t cpus, memory_mib, disk_mib;
} Resources;

#define RESOURCES_FIELDS(type, member) \
    FIELD(type, member.cpus), FIELD(type, member.memory_mib), FIELD(type, member.disk_mib)

/* What the node does by itself while a sandbox runs. 0 turns each off. */
typedef struct {
    uint32_t disk_snapshot_seconds, checkpoint_seconds;
    uint32_t snapshot_budget_mib;
    uint32_t idle_pause_seconds;
} Schedule;

#define SCHEDULE_FIELDS(type, member)                                                  \
    FIELD(type, member.disk_snapshot_seconds), FIELD(type, member.checkpoint_seconds), \
        FIELD(type, member.snapshot_budget_mib), FIELD(type, member.idle_pause_seconds)

/* With neither template nor snapshot, the sandbox recovers from what the node has of it. */
typedef struct {
    char template[NAME_SIZE], snapshot[NAME_SIZE];
    bool boot;            /* from the disk, even where there is memory */
    bool rollback;        /* the state that this replaces is kept as a snapshot */
    char head[NAME_SIZE]; /* the snapshot that it is paused or suspended in, if any */
    uint32_t copies;      /* how many sandboxes start from the snapshot together */
    Resources resources;
    Schedule schedule;
    TextList environment;
    Bytes egress;                 /* an EgressPolicy */
    const char *user, *directory; /* for commands that name none */
    /* Each a GuestStart, or empty. The template's, which run again if the guest boots. */
    Bytes start_command, ready_command;
    Bytes mounts; /* a list of VolumeMount */
} NodeStart;

typedef struct {
    bool booted;
    char kept[NAME_SIZE]; /* the snapshot that holds what the start has replaced, or left behind */
    int64_t memory_ms;    /* after a crash, the time to which its memory has gone back */
} NodeOutcome;

/* Why a snapshot was taken, or is kept. Stored: only append. */
typedef enum {
    REASON_ROLLING,
    REASON_PAUSE,
    REASON_FORK,
    /* These are never thinned. */
    REASON_USER,
    REASON_ROLLBACK,
    REASON_RECOVERY,
    REASON_COUNT,
} SnapshotReason;

typedef struct {
    bool memory;
    uint32_t reason;
    bool only_if_idle; /* else STATUS_CONFLICT */
} NodeSave;

typedef struct {
    char snapshot[NAME_SIZE]; /* for NODE_DELETE_SNAPSHOT */
    bool keep_user_snapshots; /* for NODE_DELETE */
} NodeDelete;

typedef struct {
    char id[NAME_SIZE];     /* its sandbox's, a hyphen, and a random part */
    char parent[NAME_SIZE]; /* the snapshot that its sandbox had last taken or started from */
    bool memory;
    uint32_t reason;
    uint64_t generation;
    int64_t created_us;
    uint64_t memory_bytes, disk_bytes; /* that differ from the parent */
    uint64_t frozen_us;
} SnapshotInfo;

#define SNAPSHOT_INFO_FIELDS(type, prefix)                                          \
    FIELD(type, prefix id), FIELD(type, prefix parent), FIELD(type, prefix memory), \
        FIELD(type, prefix reason), FIELD(type, prefix generation),                 \
        FIELD(type, prefix created_us), FIELD(type, prefix memory_bytes),           \
        FIELD(type, prefix disk_bytes), FIELD(type, prefix frozen_us)

/* Writes the ID of the snapshot's sandbox, or returns false if `snapshot` is no such ID. */
bool snapshot_owner(const char *snapshot, char sandbox[NAME_SIZE]);

typedef struct {
    char substrate[NAME_SIZE];
    char accelerator[8];
    char progress[128]; /* what the node does before it takes sandboxes */
    char error[512];    /* why it cannot */
    uint32_t sandboxes;
    uint64_t free_memory_mib; /* with overcommit */
    uint32_t pool_size, pool_ready;
} NodeInfo;

typedef struct {
    uint32_t size;
} NodePool;

typedef struct {
    char name[NAME_SIZE];
    Resources resources;
    char version[NAME_SIZE];
} NodeTemplate;

typedef enum {
    WISH_NONE,
    WISH_PAUSE,   /* it is idle */
    WISH_SUSPEND, /* the node is short of memory or disk */
} NodeWish;

typedef struct {
    Execution execution; /* the last one; only `sandbox` is set if its record was lost */
    bool running;
    int64_t stopped_ms;
    bool crashed;  /* rather than saved */
    uint32_t wish; /* what the node asks the control plane to do with it */
} NodeSandbox;

typedef struct {
    Execution execution;
    Bytes public_key;
} GatewayAssignment;

typedef struct {
    Bytes settings;  /* an EgressSettings */
    bool has_policy; /* else a gateway that has none asks UPLINK_POLICY */
    Bytes policy;
} GatewayConfiguration;

extern const Schema node_request_schema, node_start_schema, node_outcome_schema, node_save_schema,
    node_delete_schema, snapshot_info_schema, node_info_schema, node_template_schema,
    node_sandbox_schema, node_pool_schema, gateway_assignment_schema, gateway_configuration_schema;

/* The access that a NODE_RELAY needs. Fails with STATUS_DENY for what is never relayed. */
bool node_relay_access(const NodeRequest *request, Access *access, GError **error);
