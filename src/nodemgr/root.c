#include "nodemgr/root.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "nodemgr/file.h"

/* Where a root is put together: a folder that always exists, and that no part comes from. */
#define STAGE "/proc"

#define WRITABLE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV)
#define READ_ONLY (WRITABLE | MOUNT_ATTR_RDONLY)
#define DEVICE (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NOEXEC | MOUNT_ATTR_RDONLY)

typedef enum {
    PART_FOLDER, /* an empty one */
    PART_LINK,
    PART_FILE,
    PART_MOUNT, /* the host's folder, without what is mounted below it */
    PART_TREE,  /* and with that */
    PART_PROC,
} PartKind;

typedef struct {
    PartKind kind;
    const char *path, *source;
    uint64_t attributes;
} Part;

static const Part library_parts[] = {
    {PART_MOUNT, "/usr", "/usr", READ_ONLY},
    {PART_LINK, "/lib", "usr/lib"},
    {PART_LINK, "/lib64", "usr/lib64"},
    {0},
};

static const Part helper_parts[] = {
    {PART_FOLDER, "/etc"},
    {PART_FILE, "/etc/ld.so.cache", "/etc/ld.so.cache", READ_ONLY},
    {PART_FOLDER, "/proc"},
    {0},
};

static const Part service_parts[] = {
    {PART_TREE, "/etc", "/etc", READ_ONLY},
    {PART_TREE, SERVICE_DIR, ".", WRITABLE},
    {PART_FOLDER, "/dev"},
    {PART_FILE, "/dev/null", "/dev/null", DEVICE},
    {PART_FILE, "/dev/urandom", "/dev/urandom", DEVICE},
    {PART_PROC, "/proc"},
    {0},
};

typedef bool (*Assembler)(const void *plan, GError **error);

/* From a name to a descriptor. Runtimes go by their paths, so that no name occurs twice. */
static GHashTable *roots;

static bool restrict_mount(const char *path, uint64_t attributes, GError **error)
{
    struct mount_attr change = {.attr_set = attributes};
    if (mount_setattr(AT_FDCWD, path, AT_RECURSIVE, &change, sizeof change) < 0)
        return fail_errno(error, "cannot restrict the mount %s", path);
    return true;
}

static bool bind_mount(const char *source, const char *target, unsigned long flags,
                       uint64_t attributes, GError **error)
{
    if (mount(source, target, NULL, MS_BIND | flags, NULL) < 0)
        return fail_errno(error, "cannot mount %s", source);
    return restrict_mount(target, attributes, error);
}

static bool add_part(const Part *part, GError **error)
{
    g_autofree char *target = g_strconcat(STAGE, part->path, NULL);
    int made = part->kind == PART_LINK   ? symlink(part->source, target)
               : part->kind == PART_FILE ? mknod(target, S_IFREG | 0644, 0)
                                         : mkdir(target, 0755);
    if (made < 0)
        return fail_errno(error, "cannot make %s", part->path);

    if (part->kind == PART_FOLDER || part->kind == PART_LINK)
        return true;
    if (part->kind != PART_PROC)
        return bind_mount(part->source, target, part->kind == PART_TREE ? MS_REC : 0,
                          part->attributes, error);
    if (mount("proc", target, "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0)
        return fail_errno(error, "cannot mount /proc");
    return true;
}

static bool add_parts(const Part *parts, GError **error)
{
    for (const Part *part = parts; part->path; part++)
        if (!add_part(part, error))
            return false;
    return true;
}

/* With systemd-resolved or NetworkManager, /etc/resolv.conf is a link to a file that they replace.
 */
static bool add_name_servers(GError **error)
{
    g_autofree char *file = realpath("/etc/resolv.conf", NULL);
    g_autofree char *folder = g_path_get_dirname(file ? file : "");
    if (!g_str_has_prefix(folder, "/run/") && !g_str_has_prefix(folder, "/mnt/"))
        return true;
    g_autofree char *target = g_strconcat(STAGE, folder, NULL);
    if (g_mkdir_with_parents(target, 0755) < 0)
        return fail_errno(error, "cannot make %s", folder);
    return bind_mount(folder, target, 0, READ_ONLY, error);
}

static bool assemble_parts(const void *parts, GError **error)
{
    if (mount("space", STAGE, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755") < 0)
        return fail_errno(error, "cannot mount a tmpfs");
    if (!add_parts(library_parts, error) || !add_parts(parts, error) ||
        (parts == service_parts && !add_name_servers(error)))
        return false;
    if (mount(NULL, STAGE, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL) < 0)
        return fail_errno(error, "cannot make the root read-only");
    return true;
}

static bool assemble_runtime(const void *folder, GError **error)
{
    g_autofree char *proc = g_strconcat(folder, "/proc", NULL);
    if (mkdir(proc, 0755) < 0 && errno != EEXIST)
        return fail_errno(error, "cannot use %s", (const char *)folder);
    return bind_mount(folder, STAGE, 0, READ_ONLY, error);
}

static bool unshare_mounts(unsigned long propagation, GError **error)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | propagation, NULL) < 0)
        return fail_errno(error, "cannot make a mount namespace");
    return true;
}

static int open_current_namespace(GError **error)
{
    return file_open(AT_FDCWD, "/proc/self/ns/mnt", O_RDONLY, error);
}

/* Leaves this process in the new namespace, whatever the result. */
static int enter_new_root(Assembler assemble, const void *plan, GError **error)
{
    if (!unshare_mounts(MS_PRIVATE, error))
        return -1;
    auto_fd int namespace = open_current_namespace(error);
    if (namespace < 0 || !assemble(plan, error))
        return -1;
    if (chdir(STAGE) < 0 || syscall(SYS_pivot_root, ".", ".") < 0 || umount2(".", MNT_DETACH) < 0) {
        fail_errno(error, "cannot change the root");
        return -1;
    }
    return g_steal_fd(&namespace);
}

static int get_root(const char *name, Assembler assemble, const void *plan, GError **error)
{
    gpointer known;
    if (g_hash_table_lookup_extended(roots, name, NULL, &known))
        return GPOINTER_TO_INT(known);

    auto_fd int home = open_current_namespace(error);
    auto_fd int folder = home < 0 ? -1 : file_open(AT_FDCWD, ".", O_PATH, error);
    if (folder < 0)
        return -1;
    int namespace = enter_new_root(assemble, plan, error);
    if (setns(home, CLONE_NEWNS) < 0 || fchdir(folder) < 0)
        g_error("cannot return to the node manager's mounts: %s", g_strerror(errno));

    if (namespace >= 0)
        g_hash_table_insert(roots, g_strdup(name), GINT_TO_POINTER(namespace));
    return namespace;
}

static void close_root(gpointer namespace)
{
    close(GPOINTER_TO_INT(namespace));
}

bool root_leave_host(GError **error)
{
    roots = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, close_root);
    return unshare_mounts(MS_SLAVE, error);
}

int root_for_services(GError **error)
{
    return get_root("services", assemble_parts, service_parts, error);
}

int root_for_helpers(GError **error)
{
    return get_root("helpers", assemble_parts, helper_parts, error);
}

int root_for_runtime(const char *runtime, GError **error)
{
    g_autofree char *folder = g_strconcat(RUNTIMES_DIR "/", runtime, NULL);
    return get_root(folder, assemble_runtime, folder, error);
}

void root_release_all(void)
{
    g_clear_pointer(&roots, g_hash_table_unref);
}
