#include "guest/systemd.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "guest/cgroup.h"
#include "guest/path.h"
#include "guest/resource.h"

#define PROGRAM "/lib/systemd/systemd"
#define MODPROBE "/sbin/modprobe"
#define UNITS "/run/systemd/system"
#define SOCKET "/run/systemd/private"
#define WAIT_US 20000
#define WAIT_ATTEMPTS 3000

static const char *const masked_units[] = {
    /* Nobody is at the console, and the daemon has set the devices and the network up. */
    "getty.target",
    "systemd-firstboot.service",
    "systemd-networkd-wait-online.service",
    "systemd-udev-trigger.service",
    "systemd-udevd-control.socket",
    "systemd-udevd-kernel.socket",
    "systemd-udevd.service",
    /* It would hide what a build has put there, and hold files in memory. */
    "tmp.mount",
    /* Each new sandbox's clock would set them off, and they take apt's locks. */
    "apt-daily-upgrade.timer",
    "apt-daily.timer",
};

static atomic_bool starting;

bool systemd_is_installed(void)
{
    return access(PROGRAM, X_OK) == 0;
}

static void mask(const char *unit)
{
    auto_free char *path = path_join(UNITS, unit);
    if (symlink("/dev/null", path) < 0)
        die("cannot mask %s", unit);
}

static void mask_units(void)
{
    mkdir("/run/systemd", 0755);
    mkdir(UNITS, 0755);
    for (size_t i = 0; i < COUNT_OF(masked_units); i++)
        mask(masked_units[i]);
    /* Images for containers leave kmod out, and then this fails even with nothing to load. */
    if (access(MODPROBE, X_OK) < 0)
        mask("systemd-modules-load.service");
}

/* As in a container, it leaves the clock, the kernel and the root's mount alone. */
static _Noreturn void become_systemd(int gate)
{
    char unused;
    if (read(gate, &unused, 1) == 0)
        execve(PROGRAM, (char *[]){PROGRAM, "--show-status=no", NULL},
               (char *[]){"container=space", NULL});
    die("cannot run " PROGRAM);
}

void systemd_start(void)
{
    mask_units();
    int gate[2];
    pid_t child = pipe2(gate, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        die("cannot make way for systemd");
    if (child > 0) {
        close(gate[1]);
        become_systemd(gate[0]);
    }

    /* The kernel shields only the first process from signals. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    setsid();
    cgroup_adopt_init();
    close(gate[0]);
    close(gate[1]);
    starting = true;
}

void systemd_await(void)
{
    for (int i = 0; starting && i < WAIT_ATTEMPTS && access(SOCKET, F_OK) < 0; i++)
        usleep(WAIT_US);
    starting = false;
}
