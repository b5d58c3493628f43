#include "cli/template/pack.h"

#include <archive.h>
#include <archive_entry.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"

#define BLOCK_SIZE (128 * KIB)

typedef struct archive Archive;
typedef struct archive_entry Entry;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Archive, archive_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Entry, archive_entry_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_MD_CTX, EVP_MD_CTX_free)

typedef struct {
    EVP_MD_CTX *hash;
    Archive *tar; /* NULL if only the hash is wanted */
    bool extracted;
} Packer;

Pack *pack_new(void)
{
    Pack *pack = g_new0(Pack, 1);
    pack->files = context_files_new();
    return pack;
}

void pack_free(Pack *pack)
{
    g_ptr_array_unref(pack->files);
    g_free(pack);
}

static bool fail_archive(Archive *archive, const char *doing, GError **error)
{
    const char *cause = archive_error_string(archive);
    return fail(error, STATUS_INVALID, "cannot %s: %s", doing, cause ? cause : "it is damaged");
}

static bool put_header(Packer *packer, Entry *entry, GError **error)
{
    const char *texts[] = {archive_entry_pathname(entry), archive_entry_symlink(entry),
                           archive_entry_hardlink(entry)};
    int64_t numbers[] = {archive_entry_mode(entry), archive_entry_size(entry)};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        EVP_DigestUpdate(packer->hash, texts[i] ? texts[i] : "",
                         texts[i] ? strlen(texts[i]) + 1 : 1);
    EVP_DigestUpdate(packer->hash, numbers, sizeof numbers);
    return !packer->tar || archive_write_header(packer->tar, entry) >= ARCHIVE_WARN ||
           fail_archive(packer->tar, "pack it", error);
}

static bool put_data(Packer *packer, const void *data, ssize_t size, GError **error)
{
    EVP_DigestUpdate(packer->hash, data, (size_t)size);
    return !packer->tar || archive_write_data(packer->tar, data, (size_t)size) >= 0 ||
           fail_archive(packer->tar, "pack it", error);
}

static bool put_contents(Packer *packer, const char *path, GError **error)
{
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    g_autofree void *block = g_malloc(BLOCK_SIZE);
    ssize_t size = -1;
    while (fd >= 0 && (size = read(fd, block, BLOCK_SIZE)) > 0)
        if (!put_data(packer, block, size, error))
            return false;
    return size == 0 || fail_errno(error, "cannot read it");
}

/* NULL if the file is no tar. Else `*first` is its first member. */
static Archive *open_tar(const char *path, Entry **first)
{
    g_autoptr(Archive) tar = archive_read_new();
    archive_read_support_filter_all(tar);
    archive_read_support_format_tar(tar);
    bool readable = archive_read_open_filename(tar, path, BLOCK_SIZE) == ARCHIVE_OK &&
                    archive_read_next_header(tar, first) == ARCHIVE_OK;
    return readable ? g_steal_pointer(&tar) : NULL;
}

static bool put_members(Packer *packer, Archive *tar, Entry *entry, GError **error)
{
    g_autofree void *block = g_malloc(BLOCK_SIZE);
    packer->extracted = true;
    for (;;) {
        if (!put_header(packer, entry, error))
            return false;
        ssize_t size;
        while ((size = archive_read_data(tar, block, BLOCK_SIZE)) > 0)
            if (!put_data(packer, block, size, error))
                return false;
        int result = size < 0 ? ARCHIVE_FATAL : archive_read_next_header(tar, &entry);
        if (result != ARCHIVE_OK && result != ARCHIVE_WARN)
            return result == ARCHIVE_EOF || fail_archive(tar, "unpack it", error);
    }
}

static bool put_file(Packer *packer, const Pack *pack, const ContextFile *file, GError **error)
{
    struct stat status;
    if (lstat(file->path, &status) < 0)
        return fail_errno(error, "cannot read it");
    bool regular = S_ISREG(status.st_mode);
    Entry *first = NULL;
    g_autoptr(Archive) tar =
        pack->extracts && file->named && regular ? open_tar(file->path, &first) : NULL;
    if (tar)
        return put_members(packer, tar, first, error);

    g_autoptr(Entry) entry = archive_entry_new();
    g_autofree char *target = S_ISLNK(status.st_mode) ? g_file_read_link(file->path, NULL) : NULL;
    archive_entry_copy_pathname(entry, *file->name ? file->name : ".");
    archive_entry_copy_symlink(entry, target);
    archive_entry_set_mode(entry, status.st_mode);
    archive_entry_set_size(entry, regular ? status.st_size : 0);
    archive_entry_set_mtime(entry, status.st_mtime, 0);
    return put_header(packer, entry, error) &&
           (!regular || put_contents(packer, file->path, error));
}

static bool put_files(Packer *packer, const Pack *pack, char hash[65], GError **error)
{
    g_autoptr(EVP_MD_CTX) context = packer->hash = EVP_MD_CTX_new();
    EVP_DigestInit(context, EVP_sha256());
    for (unsigned i = 0; i < pack->files->len; i++) {
        const ContextFile *file = pack->files->pdata[i];
        if (!(pack->is_tar ? put_contents(packer, file->path, error)
                           : put_file(packer, pack, file, error)))
            return fail_context(error, "%s", file->path);
    }
    uint8_t digest[32];
    EVP_DigestFinal(context, digest, NULL);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(hash + 2 * i, 3, "%02x", digest[i]);
    return true;
}

bool pack_survey(Pack *pack, GError **error)
{
    Packer packer = {0};
    if (!put_files(&packer, pack, pack->hash, error))
        return false;
    const ContextFile *only = pack->files->len == 1 ? pack->files->pdata[0] : NULL;
    pack->only_file = only && only->named && *only->name && !packer.extracted ? only->name : NULL;
    return true;
}

static bool write_tar(const Pack *pack, int fd, GError **error)
{
    g_autoptr(Archive) tar = archive_write_new();
    char hash[sizeof pack->hash];
    /* This format takes a name's bytes as they are, whatever the locale. */
    archive_write_set_format_gnutar(tar);
    if (archive_write_open_fd(tar, fd) != ARCHIVE_OK)
        return fail_archive(tar, "pack the files", error);
    if (!put_files(&(Packer){.tar = tar}, pack, hash, error))
        return false;
    if (archive_write_close(tar) != ARCHIVE_OK || lseek(fd, 0, SEEK_SET) < 0)
        return fail_archive(tar, "pack the files", error);
    return g_str_equal(hash, pack->hash) ||
           fail(error, STATUS_CONFLICT, "files changed while they were packed; try again");
}

int pack_open(const Pack *pack, GError **error)
{
    if (pack->is_tar) {
        const ContextFile *file = pack->files->pdata[0];
        int fd = open(file->path, O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            fail_errno(error, "cannot read %s", file->path);
        return fd;
    }
    g_autofree char *path = NULL;
    auto_fd int fd = g_file_open_tmp("space-XXXXXX", &path, error);
    if (fd >= 0)
        unlink(path);
    return fd >= 0 && write_tar(pack, fd, error) ? g_steal_fd(&fd) : -1;
}
