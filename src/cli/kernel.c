#include "cli/kernel.h"

#include <archive.h>
#include <archive_entry.h>
#include <asm/bootparam.h>
#include <elf.h>
#include <sys/sysmacros.h>

#include "base/error.h"
#include "cli/files.h"

#define SECTOR_SIZE 512
#define CONSOLE_DEVICE makedev(5, 1)
#define DEPENDS_FIELD "\0depends="

static const char *const drivers[] = {"virtio_mmio", "virtio_blk", "virtio_net", "tcp_diag"};

typedef struct archive Archive;
typedef struct archive_entry ArchiveEntry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ArchiveEntry, archive_entry_free)

typedef struct {
    Archive *archive;
    const char *folder; /* of the kernel release's modules */
    char **order;       /* the lines of its modules.order: each module's path */
    GHashTable *added;  /* names of the modules in the archive */
} Initramfs;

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

static const char *find_module(const Initramfs *initramfs, const char *name)
{
    g_autofree char *suffix = g_strdup_printf("/%s.ko", name);
    for (char **path = initramfs->order; *path; path++)
        if (g_str_has_suffix(*path, suffix))
            return *path;
    return NULL;
}

static bool read_module(const Initramfs *initramfs, const char *name, Buffer *module,
                        GError **error)
{
    const char *relative = find_module(initramfs, name);
    if (!relative)
        return fail(error, STATUS_NOT_FOUND, "the guest's kernel has no module %s", name);
    g_autofree char *path = g_strdup_printf("%s/%s.xz", initramfs->folder, relative);
    g_autofree char *packed = NULL;
    size_t size;
    if (!g_file_get_contents(path, &packed, &size, error))
        return false;
    return decompress(BYTES(packed, size), module, error) || fail_context(error, "%s", path);
}

/* The first module that `module` depends on and that is not yet in the archive, or NULL. */
static char *missing_dependency(const Initramfs *initramfs, Bytes module)
{
    const char *field = memmem(module.data, module.size, DEPENDS_FIELD, sizeof DEPENDS_FIELD - 1);
    if (!field)
        return NULL;
    field += sizeof DEPENDS_FIELD - 1;
    g_autofree char *list = g_strndup(field, (size_t)((char *)module.data + module.size - field));
    g_auto(GStrv) names = g_strsplit(list, ",", 0);
    for (char **name = names; *name; name++)
        if (!g_hash_table_contains(initramfs->added, *name))
            return g_strdup(*name);
    return NULL;
}

static bool add_driver(Initramfs *initramfs, const char *driver, GError **error)
{
    g_autoptr(GPtrArray) wanted = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(wanted, g_strdup(driver));
    while (wanted->len > 0) {
        const char *name = wanted->pdata[wanted->len - 1];
        auto_buffer Buffer module = {0};
        if (!read_module(initramfs, name, &module, error))
            return false;
        char *dependency = missing_dependency(initramfs, buffer_bytes(&module));
        if (dependency) {
            g_ptr_array_add(wanted, dependency);
            continue;
        }
        g_autofree char *path =
            g_strdup_printf("modules/%02u-%s.ko", g_hash_table_size(initramfs->added), name);
        if (!add_entry(initramfs->archive, path, S_IFREG | 0644, buffer_bytes(&module), error))
            return false;
        g_hash_table_add(initramfs->added, g_ptr_array_steal_index(wanted, wanted->len - 1));
    }
    return true;
}

static bool add_drivers(Archive *archive, const char *runtime, GError **error)
{
    g_autofree char *releases = g_build_filename(runtime, "usr/lib/modules", NULL);
    g_autoptr(GDir) listing = g_dir_open(releases, 0, error);
    if (!listing)
        return false;
    g_autofree char *folder = g_build_filename(releases, g_dir_read_name(listing), NULL);
    g_autofree char *order_path = g_build_filename(folder, "modules.order", NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(order_path, &text, NULL, error))
        return false;

    g_auto(GStrv) order = g_strsplit(text, "\n", 0);
    g_autoptr(GHashTable) added = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Initramfs initramfs = {archive, folder, order, added};
    for (size_t i = 0; i < G_N_ELEMENTS(drivers); i++)
        if (!add_driver(&initramfs, drivers[i], error))
            return false;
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
        !add_entry(archive, "modules", S_IFDIR | 0755, NO_BYTES, error) ||
        !add_drivers(archive, runtime, error))
        return false;
    if (archive_write_close(archive) != ARCHIVE_OK)
        return fail_archive(archive, "write the initramfs", error);
    return true;
}
