#include <errno.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/address.h"
#include "cli/command.h"
#include "cli/host.h"
#include "cli/installation.h"
#include "cli/provision.h"
#include "cli/tool.h"
#include "cli/volume.h"

#define OLDEST_KERNEL "5.12" /* the first with mount_setattr() */
#define AMPLE_DISK_MIB 8192
#define AMPLE_MEMORY_MIB 1024

typedef struct {
    const char *dir;
    char *nearest; /* `dir`, or the closest folder above it that exists */
    GString *finding;
} Exam;

/* Either adds to the finding, or fails with what is wrong. */
typedef bool (*Check)(Exam *exam, GError **error);

static char *read_text(const char *path)
{
    char *text;
    return g_file_get_contents(path, &text, NULL, NULL) ? text : g_strdup("");
}

static bool file_matches(const char *path, const char *pattern)
{
    g_autofree char *text = read_text(path);
    return g_regex_match_simple(pattern, text, G_REGEX_MULTILINE | G_REGEX_RAW, 0);
}

static bool check_root(Exam *exam, GError **error)
{
    return host_check_root(error);
}

static bool check_processor(Exam *exam, GError **error)
{
    struct utsname system;
    uname(&system);
    g_string_append(exam->finding, system.machine);
    return g_str_equal(system.machine, "x86_64") ||
           fail(error, STATUS_UNSUPPORTED, "%s is not x86-64", system.machine);
}

static bool check_kernel(Exam *exam, GError **error)
{
    struct utsname system;
    uname(&system);
    g_string_append_printf(exam->finding, "Linux %s", system.release);
    return strverscmp(system.release, OLDEST_KERNEL) >= 0 ||
           fail(error, STATUS_UNSUPPORTED, "Linux %s is too old", system.release);
}

static bool check_accelerator(Exam *exam, GError **error)
{
    g_string_append(exam->finding, host_describe_accelerator("kvm"));
    return host_check_kvm(error) ||
           fail_context(error, "%s, as there is no KVM", host_describe_accelerator("tcg"));
}

static bool check_cgroups(Exam *exam, GError **error)
{
    static const char *const controllers[] = {"cpu", "memory", "pids"};
    for (size_t i = 0; i < G_N_ELEMENTS(controllers); i++) {
        g_autofree char *word = g_strdup_printf("\\b%s\\b", controllers[i]);
        g_autofree char *mount = g_strdup_printf("^\\S+ \\S+ cgroup rw\\S*%s", word);
        bool unified = file_matches("/sys/fs/cgroup/cgroup.controllers", word) &&
                       file_matches("/proc/mounts", "^\\S+ /sys/fs/cgroup cgroup2 rw");
        if (!unified && !file_matches("/proc/mounts", mount))
            return fail(error, STATUS_UNSUPPORTED, "no writable cgroup has the %s controller",
                        controllers[i]);
        g_string_append_printf(exam->finding, "%s%s (v%d)", i > 0 ? ", " : "", controllers[i],
                               unified ? 2 : 1);
    }
    return true;
}

/* Opening a device also loads its driver. Without root, its presence must do. */
static bool check_device(const char *path, GError **error)
{
    auto_fd int fd = open(path, (geteuid() == 0 ? O_RDWR : O_PATH) | O_CLOEXEC);
    return fd >= 0 || fail_errno(error, "cannot open %s", path);
}

static bool check_tun(Exam *exam, GError **error)
{
    return check_device("/dev/net/tun", error);
}

static bool check_volume(Exam *exam, GError **error)
{
    if (volume_can_reflink(exam->nearest)) {
        g_string_append(exam->finding, "the file system can reflink");
        return true;
    }
    g_string_append(exam->finding, "btrfs on a loop device");
    struct utsname system;
    uname(&system);
    g_autofree char *modules = g_strdup_printf("/lib/modules/%s/modules.dep", system.release);
    if (!file_matches("/proc/filesystems", "\\tbtrfs$") && !file_matches(modules, "/btrfs\\.ko"))
        return fail(error, STATUS_UNSUPPORTED, "no reflinks in %s, and the kernel has no btrfs",
                    exam->nearest);
    return check_device("/dev/loop-control", error);
}

/* A dump of the sockets in no state: it ends at once, with an error if there is no such module. */
static bool check_unix_diag(Exam *exam, GError **error)
{
    const struct {
        struct nlmsghdr head;
        struct unix_diag_req body;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP}, {AF_UNIX}};
    struct nlmsghdr reply;
    auto_fd int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0 || send(fd, &request, sizeof request, 0) < 0 ||
        recv(fd, &reply, sizeof reply, 0) < 0)
        return fail_errno(error, "cannot ask the kernel about sockets");
    return reply.nlmsg_type == NLMSG_DONE ||
           fail(error, STATUS_UNSUPPORTED, "the kernel cannot say who holds a Unix socket");
}

static bool check_packages(Exam *exam, GError **error)
{
    return tool_check_all(error);
}

static bool check_programs(Exam *exam, GError **error)
{
    return provision_check_programs(error);
}

static bool check_disk(Exam *exam, GError **error)
{
    struct statvfs space;
    if (statvfs(exam->nearest, &space) < 0)
        return fail_errno(error, "cannot measure %s", exam->nearest);
    size_t free_mib = space.f_bavail * space.f_frsize / MIB;
    g_string_append_printf(exam->finding, "%zu MiB free in %s", free_mib, exam->nearest);
    return free_mib >= AMPLE_DISK_MIB ||
           fail(error, STATUS_NO_SPACE, "only %s", exam->finding->str);
}

static bool check_memory(Exam *exam, GError **error)
{
    static const char label[] = "MemAvailable:";
    g_autofree char *text = read_text("/proc/meminfo");
    const char *line = strstr(text, label);
    size_t free_mib = line ? g_ascii_strtoull(line + strlen(label), NULL, 10) * KIB / MIB : 0;
    g_string_append_printf(exam->finding, "%zu MiB available", free_mib);
    return free_mib >= AMPLE_MEMORY_MIB ||
           fail(error, STATUS_EXHAUSTED, "only %s", exam->finding->str);
}

static bool check_settings(Exam *exam, GError **error)
{
    Address address;
    g_autoptr(Config) config = installation_config(exam->dir, error);
    return config && address_parse(&address, config->listen, error) &&
           host_choose_accelerator(config, &address, error);
}

static const struct {
    const char *name;
    Check check;
    bool required;
    const char *remedy; /* NULL where the error holds it */
} checks[] = {
    {"root", check_root, true, NULL},
    {"processor", check_processor, true, "Use an x86-64 machine."},
    {"kernel", check_kernel, true, "Boot Linux " OLDEST_KERNEL " or later."},
    {"accelerator", check_accelerator, false,
     "Emulation is slow and no security boundary. Turn on virtualisation in the firmware (in a "
     "VM, nested virtualisation), and run `modprobe kvm_intel` or `modprobe kvm_amd`."},
    {"cgroups", check_cgroups, true,
     "Mount /sys/fs/cgroup writable, and remove any cgroup_disable= from the kernel's options."},
    {"tun", check_tun, true, "Run `modprobe tun`."},
    {"volume", check_volume, true,
     "Run `modprobe -a loop btrfs`, or choose a --dir on btrfs or XFS."},
    {"unix_diag", check_unix_diag, true, "Run `modprobe unix_diag`."},
    {"packages", check_packages, true, NULL},
    {"programs", check_programs, true, NULL},
    {"disk", check_disk, false,
     "Free " G_STRINGIFY(AMPLE_DISK_MIB) " MiB or more, or choose another --dir."},
    {"memory", check_memory, false, "Add memory, or lower pool_size in " CONFIG_FILE "."},
    {"settings", check_settings, true, "Edit " CONFIG_FILE " in the installation's folder."},
};

static char *nearest_folder(const char *dir)
{
    char *path = g_canonicalize_filename(dir, NULL);
    while (!g_file_test(path, G_FILE_TEST_IS_DIR)) {
        g_autofree char *child = path;
        path = g_path_get_dirname(child);
    }
    return path;
}

int command_doctor(Invocation *invocation, GError **error)
{
    if (!command_parse(invocation, NULL, error))
        return EXIT_FAILURE;
    g_autofree char *nearest = nearest_folder(command_dir(invocation));

    bool can_run = true;
    for (size_t i = 0; i < G_N_ELEMENTS(checks); i++) {
        g_autoptr(GString) finding = g_string_new(NULL);
        g_autoptr(GError) problem = NULL;
        bool passed = checks[i].check(&(Exam){command_dir(invocation), nearest, finding}, &problem);
        const char *verdict = checks[i].required ? "FAILED" : "warning";
        g_autofree char *line =
            g_strdup_printf("%-12s %-8s %s", checks[i].name, passed ? "ok" : verdict,
                            passed ? finding->str : problem->message);
        puts(g_strchomp(line));
        if (!passed && checks[i].remedy)
            printf("%-21s %s\n", "", checks[i].remedy);
        can_run = can_run && (passed || !checks[i].required);
    }
    puts(can_run ? "\nSpace can run here." : "\nSpace cannot run until each FAILED is mended.");
    return can_run ? EXIT_SUCCESS : EXIT_FAILURE;
}
