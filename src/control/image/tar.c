#include "control/image/tar.h"

#include <archive.h>

#include "base/error.h"

#define MAX_DECOMPRESSED_GIB 256
/* libarchive holds all of a sparse file's map, which takes it twenty times as much memory. */
#define MAX_HEADER_MIB 4
/* What a decompressor may take before it gives anything. It may be holding all of that. */
#define MAX_PADDING_MIB 64
#define MAGIC_SIZE 4

/* One pass of libarchive over a source. */
struct Tar {
    struct archive *archive;
    Source source;
    uint64_t offset;
    Buffer start;         /* what was read ahead, until libarchive takes it */
    bool in_member;       /* the last header had an entry */
    uint64_t call_offset; /* where the present call of libarchive began */
    unsigned call_mib;    /* how much it may read, unless 0 */
    GError *error;        /* the source's */
};

struct Decompressor {
    Source packed;
    Tar *pass;
    bool plain, ended;
    bool direct;    /* a plain source is read as it is, from the first jump on */
    uint64_t start; /* of `block` */
    Bytes block;
};

static la_ssize_t on_read(struct archive *archive, void *data, const void **memory)
{
    Tar *tar = data;
    Bytes bytes = bytes_from(buffer_bytes(&tar->start), tar->offset);
    if (!tar->error && tar->call_mib && tar->offset - tar->call_offset > tar->call_mib * MIB)
        fail(&tar->error, STATUS_TOO_LARGE,
             "it has more than %u MiB of headers or padding in a row", tar->call_mib);
    if (tar->error ||
        (bytes.size == 0 && !tar->source.read(tar->source.data, tar->offset, &bytes, &tar->error)))
        return ARCHIVE_FATAL;
    tar->offset += bytes.size;
    *memory = bytes.data;
    return (la_ssize_t)bytes.size;
}

static la_int64_t on_skip(struct archive *archive, void *data, la_int64_t size)
{
    ((Tar *)data)->offset += (uint64_t)size;
    return size;
}

/*
 * A warning is mostly about a name that does not fit the locale, and that name's bytes come as they
 * are. In a UTF-8 locale they would be normalised.
 */
static bool check(Tar *tar, int result, GError **error)
{
    if (tar->error) {
        g_propagate_error(error, g_error_copy(tar->error));
        return false;
    }
    if (result == ARCHIVE_OK || result == ARCHIVE_EOF || result == ARCHIVE_WARN)
        return true;
    const char *reason = archive_error_string(tar->archive);
    return fail(error, STATUS_INVALID, "it is damaged, or no tar archive: %s",
                reason ? reason : "cut short");
}

static void limit_call(Tar *tar, unsigned mib)
{
    tar->call_offset = tar->offset;
    tar->call_mib = mib;
}

static Tar *pass_new(Source source)
{
    Tar *tar = g_new(Tar, 1);
    *tar = (Tar){archive_read_new(), source};
    archive_read_support_format_empty(tar->archive);
    return tar;
}

static bool pass_open(Tar *tar, bool skip, GError **error)
{
    limit_call(tar, MAX_PADDING_MIB);
    return check(tar,
                 archive_read_open2(tar->archive, tar, NULL, on_read, skip ? on_skip : NULL, NULL),
                 error);
}

Tar *tar_open(Source plain, bool skip, GError **error)
{
    g_autoptr(Tar) tar = pass_new(plain);
    archive_read_support_format_tar(tar->archive);
    return pass_open(tar, skip, error) ? g_steal_pointer(&tar) : NULL;
}

void tar_free(Tar *tar)
{
    archive_read_free(tar->archive);
    buffer_clear(&tar->start);
    g_clear_error(&tar->error);
    g_free(tar);
}

bool tar_next(Tar *tar, struct archive_entry **entry, GError **error)
{
    limit_call(tar, 0);
    if (tar->in_member && !check(tar, archive_read_data_skip(tar->archive), error))
        return false;
    limit_call(tar, MAX_HEADER_MIB);
    int result = archive_read_next_header(tar->archive, entry);
    if (!check(tar, result, error))
        return false;
    if (result == ARCHIVE_EOF)
        *entry = NULL;
    tar->in_member = *entry != NULL;
    return !*entry || archive_entry_pathname(*entry) ||
           fail(error, STATUS_INVALID, "a member of the archive has no name");
}

uint64_t tar_position(const Tar *tar)
{
    return (uint64_t)archive_filter_bytes(tar->archive, 0);
}

bool tar_read(Tar *tar, Bytes *content, uint64_t *offset, GError **error)
{
    const void *memory = NULL;
    size_t size = 0;
    la_int64_t position = 0;
    int result;
    limit_call(tar, MAX_PADDING_MIB);
    do
        result = archive_read_data_block(tar->archive, &memory, &size, &position);
    while (result == ARCHIVE_OK && size == 0);
    *content = result == ARCHIVE_OK ? BYTES(memory, size) : NO_BYTES;
    *offset = (uint64_t)position;
    return check(tar, result == ARCHIVE_WARN ? ARCHIVE_FATAL : result, error);
}

char *tar_clean_path(const char *path, GError **error)
{
    g_auto(GStrv) parts = g_strsplit(path, "/", 0);
    g_autoptr(GPtrArray) kept = g_ptr_array_new();
    for (char **part = parts; *part; part++) {
        if (!g_str_equal(*part, "..")) {
            if (**part && !g_str_equal(*part, "."))
                g_ptr_array_add(kept, *part);
        } else if (kept->len > 0) {
            g_ptr_array_remove_index(kept, kept->len - 1);
        } else {
            fail(error, STATUS_INVALID, "the path \"%s\" leads out of the archive", path);
            return NULL;
        }
    }
    g_ptr_array_add(kept, NULL);
    return g_strjoinv("/", (char **)kept->pdata);
}

/*
 * Left to itself, libarchive would also undo compression within compression, with which a few bytes
 * keep it busy for ever.
 */
static bool choose_filter(Tar *pass, GError **error)
{
    for (Bytes bytes; buffer_size(&pass->start) < MAGIC_SIZE; buffer_append(&pass->start, bytes)) {
        if (!pass->source.read(pass->source.data, buffer_size(&pass->start), &bytes, error))
            return false;
        if (bytes.size == 0)
            return true;
    }
    const uint8_t *magic = buffer_bytes(&pass->start).data;
    bool skippable_frame = magic[0] >> 4 == 5 && memcmp(magic + 1, "\x2a\x4d\x18", 3) == 0;
    bool zstd = skippable_frame || memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0;
    if (!zstd && memcmp(magic, "\x1f\x8b\x08", 3) != 0)
        return true;
    return check(
        pass,
        archive_read_append_filter(pass->archive, zstd ? ARCHIVE_FILTER_ZSTD : ARCHIVE_FILTER_GZIP),
        error);
}

static bool restart(Decompressor *decompressor, GError **error)
{
    g_clear_pointer(&decompressor->pass, tar_free);
    Tar *pass = pass_new(decompressor->packed);
    *decompressor = (Decompressor){decompressor->packed, pass};
    archive_read_support_format_raw(pass->archive);

    struct archive_entry *entry;
    if (!choose_filter(pass, error) || !pass_open(pass, false, error) ||
        !tar_next(pass, &entry, error))
        return false;
    decompressor->plain = archive_filter_code(pass->archive, 0) == ARCHIVE_FILTER_NONE;
    decompressor->ended = !entry;
    return true;
}

static bool read_decompressed(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    Decompressor *decompressor = data;
    Bytes *block = &decompressor->block;
    if (!decompressor->pass && !restart(decompressor, error))
        return false;
    bool elsewhere = offset != decompressor->start + block->size;
    decompressor->direct |= decompressor->plain && elsewhere;
    if (decompressor->direct)
        return decompressor->packed.read(decompressor->packed.data, offset, bytes, error);
    if (offset < decompressor->start && !restart(decompressor, error))
        return false;
    if (offset / (1024 * MIB) >= MAX_DECOMPRESSED_GIB)
        return fail(error, STATUS_TOO_LARGE, "it unpacks to more than %d GiB",
                    MAX_DECOMPRESSED_GIB);

    while (!decompressor->ended && offset >= decompressor->start + block->size) {
        uint64_t unused;
        decompressor->start += block->size;
        if (!tar_read(decompressor->pass, block, &unused, error))
            return false;
        decompressor->ended = block->size == 0;
    }
    *bytes = bytes_from(*block, offset - decompressor->start);
    return true;
}

Decompressor *decompressor_new(Source packed)
{
    Decompressor *decompressor = g_new(Decompressor, 1);
    *decompressor = (Decompressor){packed};
    return decompressor;
}

void decompressor_free(Decompressor *decompressor)
{
    g_clear_pointer(&decompressor->pass, tar_free);
    g_free(decompressor);
}

Source decompressor_source(Decompressor *decompressor)
{
    return (Source){read_decompressed, decompressor};
}
