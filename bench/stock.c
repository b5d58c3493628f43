#include "bench/stock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <unistd.h>
#include <x86intrin.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "bench/pace.h"
#include "cli/image.h"
#include "wire/guest.h"

#define TSC_SAMPLE_MS 500

/* A comparison is fair only while these match src/node/vmm_qemu.c and src/node/template.c. */
#define PROCESS_OPTIONS                                                        \
    RUNTIME_VMM " -nodefaults -no-user-config -no-reboot -display none"        \
                " -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny" \
                " -global migration.store-global-state=off -global migration.x-events=on"
#define BOARD_OPTIONS \
    " -machine microvm,acpi=on,pit=off,pic=off,rtc=on,mem-merge=off -bios qboot.rom -smp %u -m %u"
#define EMULATION_OPTIONS " -accel tcg,tb-size=256 -cpu Westmere-v1,+arat"
#define KVM_OPTIONS " -add-fd fd=%d,set=3 -accel kvm,device=/dev/fdset/3 -cpu host"
#define DEVICE_OPTIONS                                                                       \
    " -chardev socket,id=monitor,fd=%d -mon monitor,mode=control"                            \
    " -global virtio-mmio.force-legacy=false"                                                \
    " -chardev stdio,id=console,signal=off -serial chardev:console"                          \
    " -add-fd fd=%d,set=1 -drive id=disk,if=none,format=raw,file=/dev/fdset/1,"              \
    "file.locking=off,auto-read-only=off,discard=unmap -device virtio-blk-device,drive=disk" \
    " -device virtio-net-device,netdev=network,mac=" GUEST_MAC                               \
    " -chardev socket,id=channel,fd=%d -device virtio-serial-device,max_ports=2"             \
    " -device virtserialport,chardev=channel,name=" GUEST_PORT_NAME
#define NO_NETWORK_OPTIONS " -netdev hubport,id=network,hubid=0"
#define USER_NETWORK_OPTIONS \
    " -netdev user,id=network,ipv6=off,net=" GATEWAY_ADDRESS "/24,host=" GATEWAY_ADDRESS
#define RESTORE_OPTIONS " -add-fd fd=%d,set=2 -incoming file:/dev/fdset/2"
#define BOOT_OPTIONS                                                      \
    " -kernel " RUNTIME_KERNEL " -initrd " RUNTIME_INITRAMFS " -append '" \
    "console=ttyS0 quiet panic=-1 reboot=t nowatchdog init_on_alloc=0 "   \
    "sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=120%s'"
#define EMULATED_KERNEL_OPTIONS " tsc_early_khz=%.0f tsc=reliable norandmaps mitigations=off"
#define WARM_UP                                                                                   \
    "(cd /usr/bin && cat cat chmod cp date env grep head mv sed sleep tail touch) >/dev/null && " \
    "python3 -c 'import json, os, re, subprocess' && node -e 0 && git --version && "              \
    "curl --version && sudo true && ls -l / && cat /etc/os-release && "                           \
    "echo >w && mkdir /tmp/w && rm w && rm -r /tmp/w"

struct Stock {
    const Installation *installation;
    Config *config;
    char *runtime;
    int kvm; /* -1 under emulation */
    int disk;
    int state; /* -1 until the guest is saved */
};

static int make_file(const Stock *stock, int access, GError **error)
{
    int fd = openat(stock->installation->fd, ".", O_TMPFILE | access | O_CLOEXEC, 0600);
    if (fd < 0)
        fail_errno(error, "cannot make a file in %s", stock->installation->dir);
    return fd;
}

static bool copy_sparse(int from, int to)
{
    off_t start = 0;
    while ((start = lseek(from, start, SEEK_DATA)) >= 0) {
        off_t end = lseek(from, start, SEEK_HOLE);
        if (lseek(to, start, SEEK_SET) < 0 ||
            sendfile(to, from, &start, (size_t)(end - start)) <= 0)
            return false;
    }
    return errno == ENXIO && ftruncate(to, lseek(from, 0, SEEK_END)) == 0 && fsync(to) == 0;
}

static bool copy_disk(Stock *stock, GError **error)
{
    stock->disk = make_file(stock, O_RDWR, error);
    if (stock->disk < 0)
        return false;
    g_autofree char *path = image_path(stock->installation->image);
    auto_fd int image = open(path, O_RDONLY | O_CLOEXEC);
    return (image >= 0 && copy_sparse(image, stock->disk)) ||
           fail_errno(error, "cannot copy %s", path);
}

static double measure_tsc_khz(void)
{
    double start = pace_now();
    uint64_t cycles = __rdtsc();
    g_usleep(TSC_SAMPLE_MS * G_TIME_SPAN_MILLISECOND);
    return (double)(__rdtsc() - cycles) / (pace_now() - start);
}

/* Returns the number that `fd` has in QEMU. */
static int pass(FdList *fds, int fd)
{
    fds->fds[fds->count] = fd;
    return CHILD_FIRST_FD + (int)fds->count++;
}

/* Boots, unless there is a `state` to load. */
static Child *start_qemu(const Stock *stock, int monitor, int channel, int state,
                         const char *network, GError **error)
{
    FdList fds = {0};
    g_autoptr(GString) line = g_string_new(PROCESS_OPTIONS);
    g_string_append_printf(line, BOARD_OPTIONS, stock->config->cpus, stock->config->memory_mib);
    if (stock->kvm >= 0)
        g_string_append_printf(line, KVM_OPTIONS, pass(&fds, stock->kvm));
    else
        g_string_append(line, EMULATION_OPTIONS);
    g_string_append(line, network);
    g_string_append_printf(line, DEVICE_OPTIONS, pass(&fds, monitor), pass(&fds, stock->disk),
                           pass(&fds, channel));
    if (state >= 0) {
        g_string_append_printf(line, RESTORE_OPTIONS, pass(&fds, state));
    } else {
        g_autofree char *more =
            stock->kvm >= 0 ? NULL : g_strdup_printf(EMULATED_KERNEL_OPTIONS, measure_tsc_khz());
        g_string_append_printf(line, BOOT_OPTIONS, more ? more : "");
    }

    g_auto(GStrv) arguments = NULL;
    if (!g_shell_parse_argv(line->str, NULL, &arguments, error))
        return NULL;
    return child_start(
        &(ChildStart){(const char *const *)arguments, stock->runtime, fds.fds, fds.count}, error);
}

static bool connect_pair(int *ours, int *theirs, GError **error)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
        return fail_errno(error, "cannot make a socket pair");
    *ours = pair[0];
    *theirs = pair[1];
    return true;
}

static StockVm *vm_launch(const Stock *stock, int state, const char *network, GError **error)
{
    auto_fd int monitor = -1, qemu_monitor = -1, channel = -1, qemu_channel = -1;
    if (!connect_pair(&monitor, &qemu_monitor, error) ||
        !connect_pair(&channel, &qemu_channel, error))
        return NULL;
    Child *qemu = start_qemu(stock, qemu_monitor, qemu_channel, state, network, error);
    if (!qemu)
        return NULL;
    StockVm vm = {stock, qemu, monitor_new(g_steal_fd(&monitor)),
                  stock_guest_new(g_steal_fd(&channel))};
    return g_memdup2(&vm, sizeof vm);
}

static StockVm *vm_start(const Stock *stock, int state, const char *network, GError **error)
{
    g_autoptr(StockVm) vm = vm_launch(stock, state, network, error);
    if (vm && !stock_guest_ping(vm->guest, 0, 0, error)) {
        child_explain(vm->qemu, error);
        return NULL;
    }
    return g_steal_pointer(&vm);
}

void stock_vm_free(StockVm *vm)
{
    child_free(vm->qemu);
    monitor_free(vm->monitor);
    stock_guest_free(vm->guest);
    g_free(vm);
}

static StockVm *restore(const Stock *stock, const char *network, GError **error)
{
    /* Each QEMU needs a position of its own in the file. */
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", stock->state);
    auto_fd int state = open(path, O_RDONLY | O_CLOEXEC);
    if (state < 0) {
        fail_errno(error, "cannot open the saved guest");
        return NULL;
    }
    return vm_start(stock, state, network, error);
}

StockVm *stock_restore(const Stock *stock, GError **error)
{
    return restore(stock, NO_NETWORK_OPTIONS, error);
}

StockVm *stock_restore_networked(const Stock *stock, GError **error)
{
    return restore(stock, USER_NETWORK_OPTIONS, error);
}

static bool save_to(StockVm *vm, int file, StockSave *times, GError **error)
{
    if (file < 0 || !monitor_prepare(vm->monitor, file, error))
        return false;
    double start = pace_now();
    if (!monitor_freeze(vm->monitor, error))
        return child_explain(vm->qemu, error);
    times->frozen_ms = pace_now() - start;
    if (fsync(file) < 0)
        return fail_errno(error, "cannot sync the saved guest");
    times->durable_ms = pace_now() - start;
    return true;
}

bool stock_save(StockVm *vm, StockSave *times, GError **error)
{
    auto_fd int file = make_file(vm->stock, O_WRONLY, error);
    /* QEMU keeps the file open. The last sync leaves no work to the next sample. */
    return save_to(vm, file, times, error) && ((ftruncate(file, 0) == 0 && fsync(file) == 0) ||
                                               fail_errno(error, "cannot drop the saved guest"));
}

static bool open_kvm(Stock *stock, GError **error)
{
    if (!g_str_equal(stock->installation->accelerator, "kvm"))
        return true;
    stock->kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    return stock->kvm >= 0 || fail_errno(error, "cannot open /dev/kvm");
}

static bool save_template(Stock *stock, GError **error)
{
    g_autoptr(StockVm) vm = vm_start(stock, -1, NO_NETWORK_OPTIONS, error);
    if (!vm || !stock_guest_activate(vm->guest, true, error) ||
        !stock_guest_run(vm->guest, WARM_UP, NULL, error) || !stock_guest_quiesce(vm->guest, error))
        return false;
    stock->state = make_file(stock, O_WRONLY, error);
    return save_to(vm, stock->state, &(StockSave){0}, error);
}

Stock *stock_new(const Installation *installation, GError **error)
{
    g_autoptr(Stock) stock = g_new(Stock, 1);
    *stock = (Stock){
        .installation = installation,
        .config = installation_config(installation->dir, error),
        .runtime = g_build_filename(installation->dir, RUNTIMES_DIR, installation->runtime, NULL),
        .kvm = -1,
        .disk = -1,
        .state = -1,
    };
    if (!stock->config || !open_kvm(stock, error) || !copy_disk(stock, error) ||
        !save_template(stock, error)) {
        fail_context(error, "stock QEMU");
        return NULL;
    }
    return g_steal_pointer(&stock);
}

void stock_free(Stock *stock)
{
    g_clear_pointer(&stock->config, config_free);
    g_free(stock->runtime);
    fd_clear(&stock->kvm);
    fd_clear(&stock->disk);
    fd_clear(&stock->state);
    g_free(stock);
}
