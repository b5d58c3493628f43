/*
 * Where an installation keeps what, who owns it, and what each service is started with.
 * `space up` makes the folders and keys; the node manager starts the services.
 */
#pragma once

#include <sys/types.h>

#define DEFAULT_DIR "/var/lib/space"
#define CACHE_DIR "/var/cache/space"

/* Where the control plane and the node see the installation's folder, which is also their cwd. */
#define SERVICE_DIR "/space"

/* Owned by root, readable by the services. */
#define CONFIG_FILE "space.conf"
#define PROGRAMS_DIR "bin"
#define RUNTIMES_DIR "runtimes"      /* one folder a runtime, named by its ID */
#define BLANK_DISK_FILE "blank.ext4" /* an empty file system of BLANK_DISK_MIB */
#define LOG_FILE "space.log"
#define MANAGER_LOCK_FILE "nodemgr.lock" /* the node manager holds an F_SETLK write lock on it */
#define PUBLIC_AUTHORITY_FILE "authority.pem" /* of the public listener's generated certificate */
#define LINK_AUTHORITY_FILE "link-authority.pem"             /* of both ends of the node protocol */
#define CAPABILITY_PUBLIC_KEY_FILE "capability.pub"          /* Ed25519, PEM */
#define INTERCEPTION_AUTHORITY_FILE "interception.pem"       /* which guests trust */
#define PRIVATE_AUTHORITIES_FILE "private-authorities.pem"   /* the operator's; may be empty */
#define UPSTREAM_AUTHORITIES_FILE "upstream-authorities.pem" /* those, and the system's */

/* Owned by root, and of no use to the services. */
#define RECORD_FILE "installation"
#define API_KEY_FILE "api.key"                 /* the one that `space env` prints */
#define AUTHORITY_NAMES_FILE "authority.names" /* all that the public authority may vouch for */
#define AUTHORITY_BUNDLE_FILE "authority-bundle.pem" /* the system's authorities and that one */
#define SAVED_MARKER_FILE "saved" /* left by a node manager that stopped with nothing unsaved */

/* Owned by the control plane's user, mode 0700. An identity is a PEM key and certificate. */
#define CONTROL_DIR "control"
#define DATABASE_FILE CONTROL_DIR "/space.db"
#define ADMIN_SOCKET CONTROL_DIR "/admin.sock"
#define CAPABILITY_KEY_FILE CONTROL_DIR "/capability.key"
#define TOKEN_KEY_FILE CONTROL_DIR "/token.key" /* TOKEN_KEY_SIZE random bytes */
#define TOKEN_KEY_SIZE 32
#define CREDENTIAL_KEY_FILE CONTROL_DIR "/credential.key" /* SECRET_SIZE random bytes */
#define VAULT_TOKEN_FILE CONTROL_DIR "/vault.token"
#define CONTROL_IDENTITY_FILE CONTROL_DIR "/link.pem"
#define PUBLIC_AUTHORITY_IDENTITY_FILE CONTROL_DIR "/authority.pem"
#define INTERCEPTION_IDENTITY_FILE CONTROL_DIR "/interception.pem"
#define CONTROL_LINK_NAME "control" /* the name in its certificate */

/* Owned by the node's user, mode 0711; files within 0600. */
#define NODE_DIR "node"
#define NODE_SOCKET NODE_DIR "/node.sock"
#define NODE_IDENTITY_FILE NODE_DIR "/link.pem"
#define STORAGE_KEY_FILE NODE_DIR "/storage.key" /* STORAGE_KEY_SIZE random bytes */
#define STORAGE_KEY_SIZE 32
#define LOCAL_NODE_NAME "local" /* the name in its certificate, and the node's ID */

/* Owned by the node's user, mode 0700. Can reflink: else VOLUME_FILE is mounted on it. */
#define VOLUME_DIR "volume"
#define VOLUME_FILE "volume.btrfs"

/* Owned by the node's user, mode 0700: the object store, which holds what is suspended. */
#define OBJECTS_DIR "objects"

/* Within a runtime, which is the root of each VMM's jail. */
#define RUNTIME_VMM "/usr/bin/qemu-system-x86_64"
#define RUNTIME_KERNEL "/boot/vmlinux"
#define RUNTIME_INITRAMFS "/boot/initramfs"

/*
 * Descriptors that a service inherits. The commands are
 *   space-control
 *   space-node RUNTIME_ID IMAGE_ID kvm|tcg
 */
enum {
    SERVICE_FD_MANAGER = 3,  /* SOCK_SEQPACKET to the node manager; see wire/manager.h */
    CONTROL_FD_LISTENER = 4, /* the public TCP listener */
    NODE_FD_BASE_IMAGE = 4,  /* the base template's ext4 image, read-only */
};

/*
 * `space up` starts the node manager with the log as standard error, and these descriptors, as
 *   space-nodemgr run DIR SLOT RUNTIME_ID IMAGE_ID kvm|tcg
 * SIGTERM makes it save the sandboxes and stop, and SIGQUIT stop without saving. Either way it
 * exits once no process or cgroup is left. Where one was killed, `space down` finishes its work:
 *   space-nodemgr save DIR SLOT RUNTIME_ID IMAGE_ID kvm|tcg    (with only the image)
 *   space-nodemgr discard DIR SLOT
 */
enum {
    MANAGER_FD_BASE_IMAGE = 3,
    MANAGER_FD_LISTENER,
};

/* On this the node syncs every sandbox's disk, stops the sandboxes and exits. */
#define NODE_SIGNAL_SAVE SIGUSR1

/* Each installation on a host has a slot, which names its cgroups and gives it its own users. */
#define SLOT_COUNT 4094
#define USERS_PER_SLOT 65536

enum {
    USER_CONTROL,
    USER_NODE,
    USER_FIRST_JAILED = 16,
};

/* The uid, which is also the gid. None needs an entry in /etc/passwd. */
uid_t layout_user(unsigned slot, unsigned user);
