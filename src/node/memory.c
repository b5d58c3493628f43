#include "node/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "node/node.h"
#include "node/storage.h"

#define PAGE (4 * KIB)
#define BATCH_PAGES 512

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_SWAPPED (UINT64_C(1) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

int memory_open_blank(const Machine *machine, GError **error)
{
    g_autofree char *path = g_strdup_printf(VOLUME_DIR "/blank-%u", machine->resources.memory_mib);
    LOCK_NAME(path);
    if (!g_file_test(path, G_FILE_TEST_EXISTS)) {
        g_autofree char *draft = g_strconcat(path, ".new", NULL);
        storage_remove(draft);
        auto_fd int fd = storage_open(draft, O_WRONLY | O_CREAT, error);
        if (fd < 0)
            return -1;
        if (ftruncate(fd, (off_t)machine_memory_size(machine)) < 0 || fchmod(fd, 0444) < 0 ||
            fsync(fd) < 0) {
            fail_errno(error, "cannot make %s", path);
            return -1;
        }
        if (!storage_rename(draft, path, error))
            return -1;
    }
    return storage_open(path, O_RDONLY, error);
}

/* The guest's memory is the VMM's one private, writable mapping of a file in the volume. */
static bool find_mapping(int maps, uint64_t size, uint64_t *address, GError **error)
{
    g_autoptr(GIOChannel) lines = g_io_channel_unix_new(maps);
    g_io_channel_set_encoding(lines, NULL, NULL);
    g_autoptr(GString) line = g_string_new(NULL);
    while (g_io_channel_read_line_string(lines, line, NULL, NULL) == G_IO_STATUS_NORMAL) {
        char *rest;
        *address = g_ascii_strtoull(line->str, &rest, 16);
        uint64_t end = g_ascii_strtoull(rest + 1, &rest, 16);
        if (end - *address == size && g_str_has_prefix(rest, " rw-p 00000000 ") &&
            strchr(rest, '/'))
            return true;
    }
    return fail(error, STATUS_INTERNAL, "the VMM does not map the guest's memory");
}

static bool is_changed(uint64_t entry)
{
    return (entry & (PAGEMAP_PRESENT | PAGEMAP_SWAPPED)) && !(entry & PAGEMAP_FILE);
}

static bool copy_range(int memory, uint64_t address, int file, uint64_t offset, size_t size,
                       uint8_t *scratch, GError **error)
{
    if (pread(memory, scratch, size, (off_t)(address + offset)) != (ssize_t)size)
        return fail(error, STATUS_INTERNAL, "cannot read the guest's memory");
    errno = ENOSPC;
    return pwrite(file, scratch, size, (off_t)offset) == (ssize_t)size ||
           fail_errno(error, "cannot write the guest's memory");
}

bool memory_save_changes(Vm *vm, int file, GError **error)
{
    g_auto(FdList) proc = {0};
    uint64_t size = machine_memory_size(&vm->record.machine), address;
    if (!vm_open_memory(vm, &proc, error) ||
        !find_mapping(proc.fds[MEMORY_FD_MAPS], size, &address, error))
        return false;

    g_autofree uint8_t *scratch = g_malloc(BATCH_PAGES * PAGE);
    uint64_t entries[BATCH_PAGES];
    for (uint64_t offset = 0; offset < size; offset += BATCH_PAGES * PAGE) {
        size_t count = MIN(BATCH_PAGES, (size - offset) / PAGE);
        if (pread(proc.fds[MEMORY_FD_PAGEMAP], entries, count * sizeof *entries,
                  (off_t)((address + offset) / PAGE * sizeof *entries)) !=
            (ssize_t)(count * sizeof *entries))
            return fail(error, STATUS_INTERNAL, "cannot read the VMM's page map");

        for (size_t first = 0, end; first < count; first = end + 1) {
            for (end = first; end < count && is_changed(entries[end]);)
                end++;
            if (end > first &&
                !copy_range(proc.fds[MEMORY_FD_MEM], address, file, offset + first * PAGE,
                            (end - first) * PAGE, scratch, error))
                return false;
        }
    }
    return true;
}
