/*
 * What the host asks of the guest daemon: one stream of the channel for each request. A snapshot
 * keeps its daemon for ever, so numbers and fields here are only ever appended. Needs only libc.
 *
 * Each op is written as: request; messages (> to the guest, < from it); reply in the close.
 * An empty `user` is the sandbox's default. A relative path, or one that starts with "~", is under
 * that user's home. Files are accessed with root's rights, and new ones belong to the user.
 */
#pragma once

#include "wire/execution.h"

typedef enum {
    /* Lifecycle: only the node asks these. */
    GUEST_ACTIVATE = 1, /* GuestActivate; reply GuestIdentity */
    GUEST_IDENTIFY,     /* reply GuestIdentity, all empty until activated */
    GUEST_QUIESCE,      /* GuestQuiesce; replies once done */
    GUEST_PING,         /* GuestPing; > DATA... END, if `sink`; < DATA...; for measurements */
    GUEST_THAW,         /* GuestThaw; undoes a freeze, within the same execution */

    GUEST_STATUS = 16, /* reply GuestStatus */
    GUEST_METRICS,     /* < ITEM GuestMetric..., oldest first; the last is taken now */
    GUEST_LOGS,        /* < ITEM GuestLogEntry..., oldest first */

    /*
     * A process's output is a feed: numbered records in a bounded buffer. The fastest reader sets
     * the pace, and one that falls out of the buffer is closed with STATUS_OVERRUN. With no reader
     * the oldest records go. Closing the stream leaves the process running.
     */
    GUEST_PROCESS_START = 32, /* GuestStart; < READY GuestFeed, output...; reply GuestExit */
    GUEST_PROCESS_ATTACH,     /* GuestAttach; then as GUEST_PROCESS_START */
    GUEST_PROCESS_LIST,       /* < ITEM GuestProcess..., those that run */
    GUEST_PROCESS_INPUT,      /* GuestInput; replies once all is written or safely queued */
    GUEST_PROCESS_SIGNAL,     /* GuestSignal; goes to the whole process group */
    GUEST_PROCESS_RESIZE,     /* GuestResize */

    GUEST_FILE_READ = 48, /* GuestRead; < READY GuestReadStart, DATA... */
    GUEST_FILE_WRITE,     /* GuestWrite; unless `complete`: < READY; > DATA... END; GuestEntry */
    GUEST_FILE_STAT,      /* GuestPath; reply GuestEntry */
    GUEST_FILE_LIST,      /* GuestList; < ITEM GuestEntry..., depth first and sorted */
    GUEST_FILE_MAKE_DIR,  /* GuestPath; with parents; reply GuestEntry, or STATUS_EXISTS */
    GUEST_FILE_MOVE,      /* GuestMove; makes parents; reply GuestEntry */
    GUEST_FILE_REMOVE,    /* GuestPath; recursive; a missing path is no error */
    GUEST_FILE_UNPACK,    /* GuestUnpack; < READY; > DATA, each a list of GuestMember... END */

    /* A watch's events are a feed too. Lost events end a reader with STATUS_OVERRUN. */
    GUEST_WATCH_START = 64, /* GuestWatch; < READY GuestFeed, ITEM GuestEvent...; ends with it */
    GUEST_WATCH_CREATE,     /* GuestWatch; reply GuestWatcher */
    GUEST_WATCH_POLL,       /* GuestWatcher; < ITEM GuestEvent..., those since the last poll */
    GUEST_WATCH_REMOVE,     /* GuestWatcher */

    /* GuestDial; < READY, or STATUS_UNAVAILABLE; then DATA... END each way */
    GUEST_DIAL = 80,

    /* Only the node asks these; see volume.h. */
    GUEST_VOLUME_MOUNT = 112, /* GuestMounts */
    GUEST_VOLUME_SERVE,       /* GuestServe; < VolumeRequest..., > VolumeReply... */
} GuestOp;

typedef enum {
    TAG_READY = 1,
    TAG_DATA,
    TAG_END, /* no more DATA in this direction */
    TAG_ITEM,
    TAG_STDOUT, /* the three kinds of output are raw bytes, one record of the feed each */
    TAG_STDERR,
    TAG_TERMINAL,
} GuestTag;

/* The guest's end of the channel, and its network: the same in every guest. */
#define GUEST_PORT_NAME "space.channel"
#define GUEST_ADDRESS "169.254.77.2"
#define GUEST_MAC "02:53:50:00:00:02"
#define GATEWAY_ADDRESS "169.254.77.1" /* also the name server */
#define GATEWAY_MAC "02:53:50:00:00:01"
#define GUEST_PREFIX_LENGTH 30

#define GUEST_DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
/* The kernel's modules and depmod's tables of them, in the initramfs and in the running guest. */
#define GUEST_MODULES "/run/modules"

#define GUEST_MAX_STREAMS 8192
#define GUEST_SEED_SIZE 32

/* Sets clock, randomness, host name, identity and defaults, and only then thaws the workload. */
typedef struct {
    Execution execution;
    int64_t realtime_ns;
    Bytes seed;
    const char *hostname;
    TextList environment; /* NAME=value */
    const char *user;
    const char *directory; /* where commands start; empty is the user's home */
    uint32_t max_processes;
    /*
     * Lets a pooled VM run these paths once in advance. The workload stays frozen, no identity is
     * taken, and the next real activation forgets every process, log entry and metric so far.
     */
    bool rehearsal;
    /* To be trusted. Maps the name in a folder of OpenSSL's, such as 0a1b2c3d.0, to PEM text. */
    TextList authorities;
} GuestActivate;

typedef struct {
    Execution execution;
} GuestIdentity;

typedef struct {
    /*
     * The workload, until a thaw or an activation. Other requests wait meanwhile, and the bridge
     * writes nothing after this one: QEMU would put it even into a stopped guest's memory.
     */
    bool freeze;
    bool sync; /* file systems, after any freeze */
    /* With a freeze: the guest is a template from now on, as if it had never been activated. */
    bool retire;
} GuestQuiesce;

typedef struct {
    int64_t realtime_ns;
} GuestThaw;

typedef struct {
    uint64_t send; /* bytes that the guest sends before it replies */
    bool sink;
} GuestPing;

typedef struct {
    bool ready;         /* activated and thawed: a command works */
    uint32_t processes; /* started through the daemon and still running */
    uint32_t streams;   /* besides this one */
    uint64_t idle_ms;   /* since the last request for a process, file, watch or port, or its data */
    uint64_t cpu_us;    /* that the workload has used */
    uint64_t activity;  /* grows with each such request and its data */
} GuestStatus;

typedef struct {
    int64_t time_ms;
    uint32_t cpu_count;
    uint32_t cpu_used_permille; /* of all CPUs, since the sample before */
    uint64_t memory_total, memory_used, memory_cache;
    uint64_t disk_total, disk_used;
} GuestMetric;

typedef enum {
    GUEST_LOG_INFO,
    GUEST_LOG_WARNING,
} GuestLogLevel;

typedef struct {
    int64_t time_ms;
    uint32_t level;
    const char *message;
    TextList fields; /* a map */
} GuestLogEntry;

/* By `pid`, or by `tag` if that is 0. */
typedef struct {
    uint32_t pid;
    const char *tag;
} GuestSelector;

/* Where a reader goes on after its session was lost. */
typedef struct {
    bool resume;
    uint64_t position; /* of the first record wanted */
} GuestCursor;

/* A repeated request ID starts nothing, and attaches to the same process at `cursor`. */
typedef struct {
    TextList arguments;   /* the first is the program, looked up in PATH */
    TextList environment; /* NAME=value, over the sandbox's */
    const char *user;     /* NAME or NAME:GROUP; numbers work too */
    const char *directory;
    const char *tag;
    bool input;             /* else standard input is /dev/null */
    uint32_t columns, rows; /* a terminal, unless 0 */
    uint64_t deadline_ms;   /* from now, after which its group is killed; 0 is never */
    GuestCursor cursor;
} GuestStart;

/*
 * Without a cursor: for a running process, from the first record that no reader was sent; for one
 * that has ended, all that is kept.
 */
typedef struct {
    GuestSelector process;
    GuestCursor cursor;
} GuestAttach;

typedef struct {
    uint32_t pid;      /* 0 for a watch */
    uint64_t position; /* of the next record */
} GuestFeed;

typedef struct {
    uint32_t code;
    uint32_t signal; /* unless 0, the process was killed by it */
    bool deadline;   /* it was killed because its deadline passed */
} GuestExit;

typedef struct {
    uint32_t pid;
    const char *tag;
    TextList arguments, environment; /* as given at the start */
    const char *directory;
} GuestProcess;

typedef struct {
    GuestSelector process;
    Bytes data;
    bool terminal; /* must match how the process was started */
    bool close;    /* standard input, after the data */
} GuestInput;

typedef struct {
    GuestSelector process;
    uint32_t signal;
} GuestSignal;

typedef struct {
    GuestSelector process;
    uint32_t columns, rows;
} GuestResize;

typedef struct {
    const char *user, *path;
} GuestPath;

typedef struct {
    const char *path; /* absolute; any bytes but NUL */
    uint32_t mode;    /* st_mode, of a symbolic link itself */
    uint64_t size;
    int64_t modified_ns;
    const char *owner, *group;
    const char *link_target; /* resolved where it exists */
    uint32_t target_mode;    /* st_mode of what a link leads to; 0 if nothing */
    TextList metadata;       /* a map of the extended attributes under GUEST_METADATA_PREFIX */
} GuestEntry;

#define GUEST_METADATA_PREFIX "user.e2b."

typedef struct {
    const char *user, *path;
    uint64_t offset;
    uint64_t length; /* 0 is up to the end */
    bool from_end;   /* the last `length` bytes */
} GuestRead;

typedef struct {
    /* If not sized, as in /proc, a range is ignored and the data goes on until the close. */
    bool sized;
    uint64_t size;           /* of the file */
    uint64_t offset, length; /* of exactly the data that follows; length 0 if past the end */
    int64_t modified_ns;
} GuestReadStart;

/* Makes parents. The file is replaced at END, and stays as it was if the stream ends sooner. */
typedef struct {
    const char *user, *path;
    TextList metadata; /* a map; replaces the file's */
    Bytes data;        /* the first of the content */
    bool complete;     /* and the last */
} GuestWrite;

typedef struct {
    const char *user, *path;
    uint32_t depth; /* 1 is the folder's own entries */
} GuestList;

typedef struct {
    const char *user, *path, *destination;
} GuestMove;

/* What has been unpacked stays if the stream ends early. */
typedef struct {
    const char *user, *path; /* the members' paths are under this */
    /*
     * A layer goes onto the root disk itself, beneath any mounts, and replaces what is in its way.
     * Otherwise folders that exist, and links to them, stay as they are.
     */
    bool layer;
    const char *owner; /* of all that a copy makes: NAME or NAME:GROUP */
} GuestUnpack;

typedef enum {
    MEMBER_NODE = 1,  /* of the type in its mode */
    MEMBER_CONTENT,   /* `data` at `offset`, for the file before it */
    MEMBER_HARD_LINK, /* to the member at `target` */
    MEMBER_WHITEOUT,  /* removes what earlier layers have at the path */
    MEMBER_OPAQUE,    /* the same for all else in the path's folder */
} GuestMemberKind;

typedef struct {
    uint32_t kind;
    Bytes data;
    uint64_t offset;
    const char *path;
    uint32_t mode, uid, gid;
    int64_t modified_ns;
    uint64_t size; /* what no content covers is a hole */
    const char *target;
    uint64_t device;
    Bytes attributes; /* a list of GuestAttribute */
    bool alone;       /* the request's own path takes its place, unless that is a folder */
} GuestMember;

typedef struct {
    const char *name;
    Bytes value;
} GuestAttribute;

/* A repeated request ID follows the same watch at `cursor`. */
typedef struct {
    const char *user, *path;
    bool recursive, with_entries, network_mounts;
    GuestCursor cursor;
} GuestWatch;

typedef struct {
    uint64_t id;
} GuestWatcher;

typedef enum {
    GUEST_EVENT_CREATE = 1,
    GUEST_EVENT_WRITE,
    GUEST_EVENT_REMOVE,
    GUEST_EVENT_RENAME,
    GUEST_EVENT_CHMOD,
} GuestEventKind;

typedef struct {
    uint32_t kind;
    const char *name; /* relative to the watched folder */
    Bytes entry;      /* a GuestEntry, if asked for and the file is still there */
} GuestEvent;

/* To whichever of the guest's own addresses listens on the TCP port. */
typedef struct {
    uint32_t port;
} GuestDial;

extern const Schema guest_activate_schema, guest_identity_schema, guest_quiesce_schema,
    guest_thaw_schema, guest_ping_schema, guest_status_schema, guest_metric_schema,
    guest_log_entry_schema, guest_start_schema, guest_attach_schema, guest_feed_schema,
    guest_exit_schema, guest_process_schema, guest_input_schema, guest_signal_schema,
    guest_resize_schema, guest_path_schema, guest_entry_schema, guest_read_schema,
    guest_read_start_schema, guest_write_schema, guest_list_schema, guest_move_schema,
    guest_watch_schema, guest_watcher_schema, guest_event_schema, guest_dial_schema;

extern const Schema guest_unpack_schema, guest_member_schema, guest_attribute_schema;

/* The access that a capability grants. */
typedef enum {
    PURPOSE_LIFECYCLE = 1,
    PURPOSE_OBSERVE,
    PURPOSE_PROCESSES,
    PURPOSE_FILES,
    PURPOSE_PORT,
} Purpose;

typedef struct {
    Purpose purpose;
    const Schema *request; /* NULL if it has none */
    bool repeatable;       /* running it twice does no harm */
    size_t cursor_offset;  /* of the GuestCursor in its request, if it follows a feed; else 0 */
} GuestOpInfo;

/* NULL for an op that this version does not know. */
const GuestOpInfo *guest_op_info(unsigned op);
