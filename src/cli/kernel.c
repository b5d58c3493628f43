#include "cli/kernel.h"

#include <archive.h>
#include <archive_entry.h>
#include <asm/bootparam.h>
#include <elf.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "cli/files.h"
#include "wire/guest.h"

#define SECTOR_SIZE 512
#define CONSOLE_DEVICE makedev(5, 1)
#define RUNTIME_MODULES "/boot/modules"

typedef struct archive Archive;
typedef struct archive_entry ArchiveEntry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ArchiveEntry, archive_entry_free)

static bool fail_archive(Archive *archive, const char *what, GError **error)
{
    return fail(error, STATUS_INTERNAL, "cannot %s: %s", what, archive_error_string(archive));
}

static bool decompress(Bytes packed, Buffer *plain, GError **error)
{
    g_autoptr(Archive) archive = archive_read_new();
    ArchiveEntry *entry;
    archive_read_support_filter_xz(archive);
    archive_read_support_filter_zstd(archive);
    archive_read_support_format_raw(archive);
    if (archive_read_open_memory(archive, packed.data, packed.size) != ARCHIVE_OK ||
        archive_read_next_header(archive, &entry) != ARCHIVE_OK)
        return fail_archive(archive, "decompress", error);

    for (ssize_t size; (size = archive_read_data(archive, buffer_reserve(plain, MIB), MIB));) {
        if (size < 0)
            return fail_archive(archive, "decompress", error);
        buffer_commit(plain, (size_t)size);
    }
    if (buffer_size(plain) < SELFMAG || memcmp(buffer_bytes(plain).data, ELFMAG, SELFMAG) != 0)
        return fail(error, STATUS_UNSUPPORTED, "it holds no ELF file");
    return true;
}

bool kernel_unpack(const char *bzimage, const char *vmlinux, GError **error)
{
    g_autofree char *image = NULL;
    size_t size;
    if (!g_file_get_contents(bzimage, &image, &size, error))
        return false;

    struct boot_params start = {0};
    memcpy(&start, image, MIN(size, sizeof start));
    size_t offset = (start.hdr.setup_sects + (size_t)1) * SECTOR_SIZE + start.hdr.payload_offset;
    size_t length = start.hdr.payload_length;
    if (memcmp(&start.hdr.header, "HdrS", sizeof start.hdr.header) != 0 ||
        length < sizeof(uint32_t) || offset + length > size)
        return fail(error, STATUS_INVALID, "%s is not a bzImage", bzimage);

    /* The payload ends with its unpacked size, which is no part of the compressed stream. */
    auto_buffer Buffer kernel = {0};
    if (!decompress(BYTES(image + offset, length - sizeof(uint32_t)), &kernel, error))
        return fail_context(error, "%s", bzimage);
    return file_replace(vmlinux, buffer_bytes(&kernel), ROOT_USER, 0644, error);
}

static bool add_entry(Archive *archive, const char *name, mode_t mode, Bytes contents,
                      GError **error)
{
    g_autoptr(ArchiveEntry) entry = archive_entry_new();
    archive_entry_set_pathname(entry, name);
    archive_entry_set_mode(entry, mode);
    archive_entry_set_nlink(entry, 1);
    archive_entry_set_size(entry, (la_int64_t)contents.size);
    if (S_ISCHR(mode))
        archive_entry_set_rdev(entry, CONSOLE_DEVICE);
    if (archive_write_header(archive, entry) != ARCHIVE_OK ||
        archive_write_data(archive, contents.data, contents.size) < 0)
        return fail_archive(archive, "write the initramfs", error);
    return true;
}

static bool add_file(Archive *archive, const char *name, const char *path, GError **error)
{
    g_autofree char *contents = NULL;
    size_t size;
    return g_file_get_contents(path, &contents, &size, error) &&
           add_entry(archive, name, S_IFREG | 0644, BYTES(contents, size), error);
}

static bool add_modules(Archive *archive, const char *runtime, GError **error)
{
    g_autofree char *top = g_build_filename(runtime, RUNTIME_MODULES, NULL);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(paths, g_strdup(top));
    for (unsigned i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        g_autofree char *name = g_strconcat(&GUEST_MODULES[1], path + strlen(top), NULL);
        g_autoptr(GDir) folder = g_dir_open(path, 0, NULL);
        if (!(folder ? add_entry(archive, name, S_IFDIR | 0755, NO_BYTES, error)
                     : add_file(archive, name, path, error)))
            return false;
        for (const char *child; folder && (child = g_dir_read_name(folder));)
            g_ptr_array_add(paths, g_build_filename(path, child, NULL));
    }
    return true;
}

bool kernel_write_initramfs(const char *runtime, Bytes init, const char *path, GError **error)
{
    g_autoptr(Archive) archive = archive_write_new();
    if (archive_write_set_format_cpio_newc(archive) != ARCHIVE_OK ||
        archive_write_open_filename(archive, path) != ARCHIVE_OK)
        return fail_archive(archive, "create the initramfs", error);
    if (!add_entry(archive, "init", S_IFREG | 0755, init, error) ||
        !add_entry(archive, "dev", S_IFDIR | 0755, NO_BYTES, error) ||
        !add_entry(archive, "dev/console", S_IFCHR | 0600, NO_BYTES, error) ||
        !add_entry(archive, "run", S_IFDIR | 0755, NO_BYTES, error) ||
        !add_modules(archive, runtime, error))
        return false;
    if (archive_write_close(archive) != ARCHIVE_OK)
        return fail_archive(archive, "write the initramfs", error);
    return true;
}
