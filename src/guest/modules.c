#include "guest/modules.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/module.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "guest/kernel.h"
#include "guest/path.h"
#include "guest/resource.h"
#include "wire/guest.h"

#define USUAL_FOLDER "/lib/modules"
#define MISC_MAJOR 10

/* A fork may need tcp_diag, and should not wait for it to load. */
static const char *const drivers[] = {"virtio_mmio", "virtio_blk", "virtio_net", "tcp_diag"};

/* Opening one of these is what loads its module. */
static const struct {
    const char *path;
    unsigned minor;
    mode_t mode;
} devices[] = {
    {"/dev/net/tun", 200, 0666},
    {"/dev/loop-control", 237, 0660},
};

/* Whether `visit` has succeeded for any line of the table. */
static bool search(const char *table, bool (*visit)(char *line, const char *name), const char *name)
{
    FILE *file = fopen(table, "re");
    if (!file)
        return false;
    auto_free char *line = NULL;
    bool found = false;
    for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
        line[strcspn(line, "\n")] = '\0';
        found |= visit(line, name);
    }
    fclose(file);
    return found;
}

/* In a module's name, "-" and "_" are the same. */
static bool is_file_of(const char *path, const char *name)
{
    const char *file = basename(path);
    for (; *name; name++, file++)
        if (*name != *file && !(*file && strchr("-_", *name) && strchr("-_", *file)))
            return false;
    return *file == '.';
}

static bool insert(const char *relative)
{
    auto_free char *path = path_join(GUEST_MODULES, relative);
    auto_close int fd = open(path, O_RDONLY | O_CLOEXEC);
    return syscall(SYS_finit_module, fd, "", MODULE_INIT_COMPRESSED_FILE) == 0 || errno == EEXIST;
}

/* "PATH: DEPENDENCY...", to be loaded from right to left. */
static bool load_if_named(char *line, const char *name)
{
    char *dependencies = line;
    const char *path = strsep(&dependencies, ":");
    if (!dependencies || !is_file_of(path, name))
        return false;
    for (char *space; (space = strrchr(dependencies, ' ')); *space = '\0')
        if (!insert(space + 1))
            return false;
    return insert(path);
}

static bool load_named(const char *name)
{
    return search(GUEST_MODULES "/modules.dep", load_if_named, name);
}

/* "alias PATTERN MODULE" */
static bool load_if_aliased(char *line, const char *name)
{
    const char *keyword = strsep(&line, " ");
    const char *pattern = strsep(&line, " ");
    return line && strcmp(keyword, "alias") == 0 && fnmatch(pattern, name, 0) == 0 &&
           load_named(line);
}

bool modules_load(const char *name)
{
    return load_named(name) || search(GUEST_MODULES "/modules.alias", load_if_aliased, name);
}

int modules_start(void)
{
    for (size_t i = 0; i < COUNT_OF(drivers); i++)
        if (!load_named(drivers[i]))
            die("cannot load %s", drivers[i]);
    int mount = open_tree(AT_FDCWD, GUEST_MODULES, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
    if (mount < 0)
        die("cannot keep " GUEST_MODULES);
    return mount;
}

void modules_offer(int mount)
{
    mkdir(GUEST_MODULES, 0755);
    if (move_mount(mount, "", AT_FDCWD, GUEST_MODULES, MOVE_MOUNT_F_EMPTY_PATH) < 0)
        die("cannot mount " GUEST_MODULES);

    mkdir("/dev/net", 0755);
    for (size_t i = 0; i < COUNT_OF(devices); i++)
        if (mknod(devices[i].path, S_IFCHR, makedev(MISC_MAJOR, devices[i].minor)) == 0)
            chmod(devices[i].path, devices[i].mode);

    /* An image with no /lib has no modprobe either, and a full disk should still boot. */
    struct utsname system;
    uname(&system);
    auto_free char *usual = path_join(USUAL_FOLDER, system.release);
    mkdir(USUAL_FOLDER, 0755);
    if (symlink(GUEST_MODULES, usual) < 0 && errno != EEXIST && errno != ENOENT)
        fprintf(stderr, "space-guest: cannot make %s: %s\n", usual, strerror(errno));
}

void modules_serve(void)
{
    char program[32];
    snprintf(program, sizeof program, "/proc/%d/exe", getpid());
    kernel_set(AT_FDCWD, "/proc/sys/kernel/modprobe", program);
}
