/* The guest daemon: the first process of every sandbox, and the only one that the host talks to. */
#include <malloc.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "guest/boot.h"
#include "guest/cgroup.h"
#include "guest/dispatch.h"
#include "guest/job.h"
#include "guest/journal.h"
#include "guest/lifecycle.h"
#include "guest/metrics.h"
#include "guest/modules.h"
#include "guest/network.h"
#include "guest/port.h"
#include "guest/process.h"
#include "guest/spawn.h"
#include "guest/systemd.h"

/* Page faults are dear under emulation, so freed memory is kept until the daemon is idle. */
static void prepare_memory(void)
{
    mallopt(M_ARENA_MAX, 1);
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 8 * MIB);
    /* The program itself lies in the initramfs, so only a user's swap could take a page of it. */
    mlockall(MCL_CURRENT | MCL_ONFAULT);
}

int main(int argc, char **argv)
{
    /* The kernel asks for a module with "-q -- NAME". */
    if (argc == 4 && getpid() != 1 && strcmp(argv[1], "-q") == 0)
        return modules_load(argv[3]) ? EXIT_SUCCESS : EXIT_FAILURE;
    if (getpid() != 1) {
        fputs("space-guest runs only as the first process of a sandbox\n", stderr);
        return EXIT_FAILURE;
    }
    prctl(PR_SET_NAME, "space-guest");
    int port = boot_system();
    bool systemd = systemd_is_installed();
    cgroup_create(systemd);
    if (systemd)
        systemd_start();
    prepare_memory();
    modules_serve();
    spawn_init();
    network_init();
    cgroup_init();

    loop_init();
    processes_init();
    lifecycle_init();
    metrics_init();
    journal_follow_kernel();
    port_start(port, dispatch_request);
    jobs_serve(port_flush);
}
