#include "guest/metrics.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/statfs.h>
#include <sys/sysinfo.h>

#include "guest/journal.h"
#include "guest/kernel.h"
#include "guest/port.h"

#define INTERVAL_MS 5000
/* The samples are most of what an idle guest costs its host. */
#define IDLE_INTERVAL_MS 30000
#define IDLE_PERMILLE 10
#define MAX_SAMPLES (3600 * 1000 / INTERVAL_MS)

/* The columns of the first line of /proc/stat. */
enum {
    CPU_IDLE = 3,
    CPU_IO_WAIT,
    CPU_COLUMNS = 8,
};

typedef struct {
    uint64_t busy, all;
} CpuTime;

static GuestMetric samples[MAX_SAMPLES];
static uint64_t sample_count;
static CpuTime last_cpu;
static uint32_t cpu_count;
static int stat_fd, memory_fd, root_fd;
static Alarm tick;

static CpuTime read_cpu(void)
{
    char text[256] = "cpu";
    char *next = text + strlen("cpu");
    kernel_read(stat_fd, text, sizeof text);
    CpuTime time = {0};
    for (int column = 0; column < CPU_COLUMNS; column++) {
        uint64_t ticks = strtoull(next, &next, 10);
        time.all += ticks;
        if (column != CPU_IDLE && column != CPU_IO_WAIT)
            time.busy += ticks;
    }
    return time;
}

static GuestMetric measure(CpuTime cpu)
{
    char text[256];
    struct statfs disk = {0};
    kernel_read(memory_fd, text, sizeof text);
    fstatfs(root_fd, &disk);

    GuestMetric metric = {
        .time_ms = journal_time(),
        .cpu_count = cpu_count,
        .memory_total = KIB * kernel_number(text, "MemTotal:"),
        .memory_cache = KIB * kernel_number(text, "\nCached:"),
        .disk_total = disk.f_blocks * (uint64_t)disk.f_bsize,
        .disk_used = (disk.f_blocks - disk.f_bfree) * (uint64_t)disk.f_bsize,
    };
    metric.memory_used = metric.memory_total - KIB * kernel_number(text, "MemAvailable:");
    if (cpu.all > last_cpu.all) {
        uint64_t permille = 1000 * (cpu.busy - last_cpu.busy) / (cpu.all - last_cpu.all);
        metric.cpu_used_permille = permille < 1000 ? (uint32_t)permille : 1000;
    }
    return metric;
}

/* This is the daemon's only periodic wake-up, so it also tidies up after a busy spell. */
static void take_sample(void *unused)
{
    CpuTime cpu = read_cpu();
    GuestMetric metric = measure(cpu);
    samples[sample_count++ % MAX_SAMPLES] = metric;
    last_cpu = cpu;

    bool quiet = port_idle_ms() >= INTERVAL_MS;
    alarm_start(&tick,
                quiet && metric.cpu_used_permille < IDLE_PERMILLE ? IDLE_INTERVAL_MS : INTERVAL_MS);
    static uint64_t tidied_at;
    if (quiet && tidied_at != port_activity()) {
        tidied_at = port_activity();
        port_trim();
        malloc_trim(MIB);
    }
}

void metrics_init(void)
{
    stat_fd = kernel_open(AT_FDCWD, "/proc/stat", O_RDONLY);
    memory_fd = kernel_open(AT_FDCWD, "/proc/meminfo", O_RDONLY);
    root_fd = kernel_open(AT_FDCWD, "/", O_PATH);
    cpu_count = (uint32_t)get_nprocs();
    last_cpu = read_cpu();
    tick.action = take_sample;
    alarm_start(&tick, INTERVAL_MS);
}

void metrics_forget(void)
{
    sample_count = 0;
}

void metrics_report(Call *call)
{
    uint64_t first = sample_count > MAX_SAMPLES ? sample_count - MAX_SAMPLES : 0;
    for (uint64_t i = first; i < sample_count; i++)
        call_send(call, TAG_ITEM, &guest_metric_schema, &samples[i % MAX_SAMPLES]);
    GuestMetric now = measure(read_cpu());
    call_send(call, TAG_ITEM, &guest_metric_schema, &now);
    call_succeed(call);
}
