#include "node/machine.h"

#include <stdlib.h>
#include <time.h>
#include <x86intrin.h>

#include "base/error.h"
#include "node/node.h"
#include "node/vmm.h"

#define TSC_SAMPLE_US 50000
/* A guest's clock may run wrong by one part in this many. */
#define TSC_TOLERANCE 2000

static Machine host;

typedef struct {
    int64_t ns;
    uint64_t cycles;
} Instant;

/* Takes the tightest of several tries, since this thread may be preempted between two reads. */
static Instant read_clocks(void)
{
    Instant best = {0};
    uint64_t best_spread = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        struct timespec now;
        uint64_t before = __rdtsc();
        clock_gettime(CLOCK_MONOTONIC, &now);
        uint64_t spread = __rdtsc() - before;
        if (spread < best_spread) {
            best_spread = spread;
            best = (Instant){now.tv_sec * 1000000000 + now.tv_nsec, before + spread / 2};
        }
    }
    return best;
}

static uint32_t measure_tsc_khz(void)
{
    Instant start = read_clocks();
    g_usleep(TSC_SAMPLE_US);
    Instant end = read_clocks();
    return (uint32_t)((double)(end.cycles - start.cycles) * 1e6 / (double)(end.ns - start.ns));
}

static bool digest_host_cpu(GError **error)
{
    g_autofree char *text = NULL;
    if (!g_file_get_contents("/proc/cpuinfo", &text, NULL, error))
        return false;
    g_autoptr(GRegex) regex = g_regex_new("^flags\\s*:.*$", G_REGEX_MULTILINE, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    if (!g_regex_match(regex, text, 0, &match))
        return fail(error, STATUS_INTERNAL, "/proc/cpuinfo lists no flags");
    g_autofree char *flags = g_match_info_fetch(match, 0);
    g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, flags, -1);
    g_snprintf(host.host_cpu, sizeof host.host_cpu, "%.16s", digest);
    return true;
}

bool machine_init(GError **error)
{
    g_strlcpy(host.runtime, node.runtime, sizeof host.runtime);
    host.kvm = node.kvm;
    host.tsc_khz = measure_tsc_khz();
    vmm_describe(&host);
    return !host.kvm || digest_host_cpu(error);
}

Machine machine_for(Resources resources)
{
    Machine machine = host;
    machine.resources = resources;
    return machine;
}

bool machine_fits(const Machine *machine, GError **error)
{
    g_autofree char *runtime = g_build_filename(RUNTIMES_DIR, machine->runtime, NULL);
    if (!g_file_test(runtime, G_FILE_TEST_IS_DIR))
        return fail(error, STATUS_CONFLICT, "its runtime, %s, is not on this node",
                    machine->runtime);
    if (machine->devices > host.devices)
        return fail(error, STATUS_CONFLICT, "its devices are from a later release of Space");
    if (machine->kvm != host.kvm)
        return fail(error, STATUS_CONFLICT, "it ran under %s, and this node does not",
                    machine->kvm ? "KVM" : "emulation");
    if (!g_str_equal(machine->host_cpu, host.host_cpu) ||
        labs((long)machine->tsc_khz - (long)host.tsc_khz) > host.tsc_khz / TSC_TOLERANCE)
        return fail(error, STATUS_CONFLICT, "it ran on another kind of CPU");
    return true;
}
