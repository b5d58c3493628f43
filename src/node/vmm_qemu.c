/*
 * QEMU's microvm. Snapshots hold the state of exactly the devices below, in this order: any change
 * to them is a new DEVICE_SET, beside the old.
 */
#include "node/vmm.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "node/node.h"
#include "node/qmp.h"
#include "node/storage.h"
#include "wire/manager.h"

#define DEVICE_SET 1
#define MAX_STATE_SIZE (16 * MIB)
#define TRANSLATION_CACHE_MIB 256
#define LOAD_FDSET "20"
#define SAVE_FDSET "21"

/* x86-64-v2, which today's numpy and Node need. ARAT lets an idle guest stop its tick. */
#define EMULATED_CPU "Westmere-v1,+arat"

#define KERNEL_OPTIONS                                                  \
    "console=ttyS0 quiet panic=-1 reboot=t nowatchdog init_on_alloc=0 " \
    "sysctl.vm.compaction_proactiveness=0 sysctl.vm.stat_interval=120"
/*
 * Calibrating the TSC can hang under emulation. With random addresses QEMU translates each program
 * anew; and it does not speculate, so there is nothing to mitigate.
 */
#define EMULATED_KERNEL_OPTIONS " tsc_early_khz=%u tsc=reliable norandmaps mitigations=off"

struct Vmm {
    Qmp qmp;
};

void vmm_describe(Machine *machine)
{
    machine->devices = DEVICE_SET;
    g_strlcpy(machine->cpu, machine->kvm ? "host" : EMULATED_CPU, sizeof machine->cpu);
}

uint64_t vmm_memory_overhead(const Machine *machine)
{
    uint64_t page_tables = machine_memory_size(machine) / 64;
    return (128 + (machine->kvm ? 0 : TRANSLATION_CACHE_MIB)) * MIB + page_tables;
}

G_GNUC_PRINTF(3, 4)
static void add_option(Buffer *arguments, const char *name, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    g_autofree char *value = g_strdup_vprintf(format, values);
    va_end(values);
    text_list_add(arguments, name);
    text_list_add(arguments, value);
}

static void add_process_options(Buffer *arguments)
{
    static const char *const flags[] = {"-S", "-nodefaults", "-no-user-config", "-no-reboot"};
    for (size_t i = 0; i < G_N_ELEMENTS(flags); i++)
        text_list_add(arguments, flags[i]);
    add_option(arguments, "-display", "none");
    add_option(arguments, "-sandbox",
               "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny");
    add_option(arguments, "-chardev", "socket,id=monitor,fd=%d,server=on,wait=off", VMM_FD_MONITOR);
    add_option(arguments, "-mon", "monitor,mode=control");
    /* The saved device state has neither section, so loading must not ask for them. */
    add_option(arguments, "-global", "migration.send-configuration=off");
    add_option(arguments, "-global", "migration.store-global-state=off");
}

static void add_board(Buffer *arguments, const Machine *machine)
{
    if (machine->kvm) {
        add_option(arguments, "-add-fd", "fd=%d,set=%d", VMM_FD_KVM, VMM_FD_KVM);
        add_option(arguments, "-accel", "kvm,device=/dev/fdset/%d", VMM_FD_KVM);
    } else {
        add_option(arguments, "-accel", "tcg,tb-size=%d", TRANSLATION_CACHE_MIB);
    }
    add_option(arguments, "-machine",
               "microvm,acpi=on,pit=off,pic=off,rtc=on,suppress-vmdesc=on,mem-merge=off,"
               "memory-backend=memory");
    /* SeaBIOS puts the ACPI tables at the top of memory, where the initramfs overwrites them. */
    add_option(arguments, "-bios", "qboot.rom");
    add_option(arguments, "-cpu", "%s", machine->cpu);
    add_option(arguments, "-smp", "%u", machine->resources.cpus);
    add_option(arguments, "-m", "%u", machine->resources.memory_mib);
    add_option(arguments, "-object",
               "memory-backend-file,id=memory,size=%uM,mem-path=/proc/self/fd/%d,share=off,"
               "readonly=on,rom=off",
               machine->resources.memory_mib, VMM_FD_MEMORY);
}

static void add_devices(Buffer *arguments)
{
    add_option(arguments, "-global", "virtio-mmio.force-legacy=false");
    add_option(arguments, "-chardev", "stdio,id=console,signal=off");
    add_option(arguments, "-serial", "chardev:console");

    add_option(arguments, "-add-fd", "fd=%d,set=%d", VMM_FD_DISK, VMM_FD_DISK);
    add_option(arguments, "-drive",
               "id=disk,if=none,format=raw,file=/dev/fdset/%d,file.locking=off,auto-read-only=off,"
               "discard=unmap,werror=report,throttling.bps-total=%zu,throttling.iops-total=%u",
               VMM_FD_DISK, node.config->disk_mib_per_second * MIB,
               node.config->disk_operations_per_second);
    add_option(arguments, "-device", "virtio-blk-device,drive=disk");

    add_option(arguments, "-netdev", "tap,id=network,fd=%d", VMM_FD_TAP);
    add_option(arguments, "-device", "virtio-net-device,netdev=network,mac=" GUEST_MAC);

    add_option(arguments, "-chardev", "socket,id=channel,fd=%d", VMM_FD_CHANNEL);
    add_option(arguments, "-device", "virtio-serial-device,max_ports=2");
    add_option(arguments, "-device", "virtserialport,chardev=channel,name=" GUEST_PORT_NAME);
}

void vmm_arguments(const Machine *machine, bool boot, Buffer *arguments)
{
    add_process_options(arguments);
    add_board(arguments, machine);
    add_devices(arguments);
    if (!boot) {
        add_option(arguments, "-incoming", "defer");
        add_option(arguments, "-global", "migration.x-events=on");
        return;
    }
    add_option(arguments, "-kernel", RUNTIME_KERNEL);
    add_option(arguments, "-initrd", RUNTIME_INITRAMFS);
    if (machine->kvm)
        add_option(arguments, "-append", KERNEL_OPTIONS);
    else
        add_option(arguments, "-append", KERNEL_OPTIONS EMULATED_KERNEL_OPTIONS, machine->tsc_khz);
}

Vmm *vmm_new(const char *socket)
{
    Vmm *vmm = g_new(Vmm, 1);
    qmp_init(&vmm->qmp, socket);
    return vmm;
}

void vmm_free(Vmm *vmm)
{
    qmp_clear(&vmm->qmp);
    g_free(vmm);
}

bool vmm_has_ended(const Vmm *vmm)
{
    return vmm->qmp.hung_up;
}

bool vmm_await(Vmm *vmm, GError **error)
{
    return qmp_execute(&vmm->qmp, "query-status", NULL, -1, error);
}

bool vmm_freeze(Vmm *vmm, GError **error)
{
    return qmp_execute(&vmm->qmp, "stop", NULL, -1, error);
}

bool vmm_thaw(Vmm *vmm, GError **error)
{
    return qmp_execute(&vmm->qmp, "cont", NULL, -1, error);
}

/*
 * The state passes through a file in memory, so that QEMU never holds one that another sandbox
 * reads. It wants a descriptor of the exact access mode, hence the second open.
 */
static int lend_memory_file(Vmm *vmm, Bytes contents, int access, const char *fdset, GError **error)
{
    auto_fd int file = memfd_create("state", MFD_CLOEXEC);
    if (file < 0) {
        fail_errno(error, "cannot make a file in memory");
        return -1;
    }
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);
    auto_fd int lent = storage_open(path, access, error);
    if (lent < 0 || !fd_write_all(file, contents, error) ||
        !qmp_execute(&vmm->qmp, "add-fd", fdset, lent, error))
        return -1;
    return g_steal_fd(&file);
}

/* The command is named for Xen, but needs none. It writes a migration stream without the memory. */
bool vmm_save(Vmm *vmm, Buffer *state, GError **error)
{
    static const char fdset[] = "{\"fdset-id\":" SAVE_FDSET "}";
    auto_fd int file = lend_memory_file(vmm, NO_BYTES, O_WRONLY, fdset, error);
    if (file < 0)
        return false;
    bool saved =
        qmp_execute(&vmm->qmp, "xen-save-devices-state",
                    "{\"filename\":\"/dev/fdset/" SAVE_FDSET "\",\"live\":false}", -1, error);
    if (!qmp_execute(&vmm->qmp, "remove-fd", fdset, -1, saved ? error : NULL) || !saved)
        return false;

    size_t size = (size_t)lseek(file, 0, SEEK_END);
    if (size > MAX_STATE_SIZE || pread(file, buffer_reserve(state, size), size, 0) != (ssize_t)size)
        return fail(error, STATUS_INTERNAL, "QEMU saved no usable state");
    buffer_commit(state, size);
    return true;
}

bool vmm_load(Vmm *vmm, Bytes state, GError **error)
{
    auto_fd int file =
        lend_memory_file(vmm, state, O_RDONLY, "{\"fdset-id\":" LOAD_FDSET "}", error);
    return file >= 0 &&
           qmp_execute(&vmm->qmp, "migrate-incoming",
                       "{\"uri\":\"file:/dev/fdset/" LOAD_FDSET "\"}", -1, error) &&
           qmp_await_migration(&vmm->qmp, error);
}
