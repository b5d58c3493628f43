#include "control/e2b/volume_calls.h"

#include <errno.h>
#include <sys/stat.h>

#include "base/error.h"

#define MAX_DEPTH 100
#define MAX_LISTED 100000
#define MAX_LISTED_MIB 32
#define MAX_OWNER (UINT32_MAX - 1)

static bool read_number(const VolumeCall *call, const char *name, uint32_t minimum,
                        uint32_t maximum, uint32_t *value, GError **error)
{
    const char *text = query_get(call->query, name);
    guint64 number = *value;
    if (text && !g_ascii_string_to_unsigned(text, 10, minimum, maximum, &number, NULL))
        return fail(error, STATUS_INVALID, "%s must be a whole number from %u to %u", name, minimum,
                    maximum);
    *value = (uint32_t)number;
    return true;
}

static bool read_force(const VolumeCall *call, bool preset, bool *force, GError **error)
{
    static const char *const words[] = {"false", "true", NULL};
    uint32_t value = preset;
    bool valid = json_find_word("force", query_get(call->query, "force"), words, &value, error);
    *force = value;
    return valid;
}

/* What the query says of the owner and the mode goes over `stat`. */
static bool read_attributes(const VolumeCall *call, VolumeStat *stat, GError **error)
{
    uint32_t mode = stat->mode & ALLPERMS;
    bool valid = read_number(call, "uid", 0, MAX_OWNER, &stat->uid, error) &&
                 read_number(call, "gid", 0, MAX_OWNER, &stat->gid, error) &&
                 read_number(call, "mode", 0, ALLPERMS, &mode, error);
    stat->mode = (stat->mode & S_IFMT) | mode;
    return valid;
}

static VolumeStat default_stat(uint32_t mode)
{
    return (VolumeStat){.mode = mode, VOLUME_DEFAULT_OWNER, VOLUME_DEFAULT_OWNER};
}

static const char *type_of(uint32_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "symlink"
                           : "unknown";
}

static json_t *describe(const Volume *volume, const char *path, const VolumeStat *stat,
                        GError **error)
{
    auto_buffer Buffer target = {0};
    if (S_ISLNK(stat->mode) &&
        !volume_ask(volume, (VolumeRequest){.op = VOLUME_TARGET, .inode = stat->inode},
                    &(VolumeStat){0}, &target, error))
        return NULL;
    const char *name = strrchr(path, '/') + 1;
    json_t *entry = json_pack(
        "{s:o, s:s, s:o, s:I, s:i, s:I, s:I, s:o, s:o, s:o}", "name", json_text(*name ? name : "/"),
        "type", type_of(stat->mode), "path", json_text(path), "size", (json_int_t)stat->size,
        "mode", stat->mode & ALLPERMS, "uid", (json_int_t)stat->uid, "gid", (json_int_t)stat->gid,
        "atime", json_time(MAX(stat->accessed_ns, 0) / 1000000), "mtime",
        json_time(MAX(stat->modified_ns, 0) / 1000000), "ctime",
        json_time(stat->changed_ns / 1000000));
    if (S_ISLNK(stat->mode)) {
        buffer_append(&target, BYTES("", 1));
        json_object_set_new(entry, "target", json_text((const char *)buffer_bytes(&target).data));
    }
    return entry;
}

static bool answer(VolumeCall *call, const VolumePath *found, GError **error)
{
    call->response = describe(&call->volume, found->path, &found->stat, error);
    return call->response != NULL;
}

static bool find(const VolumeCall *call, bool follow, VolumePath *found, GError **error)
{
    return volume_path_find(&call->volume, call->path, follow, NULL, found, error) &&
           (found->stat.inode || volume_refuse(error, ENOENT));
}

bool volume_call_stat(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    return find(call, false, &found, error) && answer(call, &found, error);
}

bool volume_call_update(VolumeCall *call, GError **error)
{
    static const char *const known[] = {"uid", "gid", "mode", NULL};
    g_autoptr(json_t) body = json_parse_object(buffer_bytes(&call->body), error);
    g_auto(VolumePath) found = {0};
    int64_t mode = -1, uid = -1, gid = -1;
    if (!body || !json_only_members(body, known, error) ||
        !json_member_number(body, "mode", 0, ALLPERMS, &mode, error) ||
        !json_member_number(body, "uid", 0, MAX_OWNER, &uid, error) ||
        !json_member_number(body, "gid", 0, MAX_OWNER, &gid, error) ||
        !find(call, true, &found, error))
        return false;
    VolumeRequest set = {.op = VOLUME_SET,
                         .flags = (mode < 0 ? 0 : VOLUME_SET_MODE) |
                                  (uid < 0 ? 0 : VOLUME_SET_UID) | (gid < 0 ? 0 : VOLUME_SET_GID),
                         .inode = found.stat.inode,
                         .stat = {.mode = (uint32_t)mode, (uint32_t)uid, (uint32_t)gid}};
    return volume_ask(&call->volume, set, &found.stat, NULL, error) && answer(call, &found, error);
}

bool volume_call_remove(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    if (!find(call, false, &found, error))
        return false;
    if (!*found.name)
        return fail(error, STATUS_INVALID, "a volume's root cannot be removed");
    VolumeRequest request = {
        .op = VOLUME_REMOVE, VOLUME_RECURSIVE, .inode = found.folder, .name = found.name};
    return volume_ask(&call->volume, request, &found.stat, NULL, error);
}

typedef struct {
    char *path;
    VolumeStat stat;
    unsigned depth;
} Listed;

static void listed_clear(void *listed)
{
    g_free(((Listed *)listed)->path);
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const Listed *)a)->path, ((const Listed *)b)->path);
}

static bool add_entries(const Volume *volume, Listed folder, GArray *all, size_t *text_size,
                        GError **error)
{
    VolumeRequest request = {
        .op = VOLUME_LIST, .inode = folder.stat.inode, .size = VOLUME_MAX_LISTED};
    for (;;) {
        auto_buffer Buffer page = {0};
        if (!volume_ask(volume, request, &folder.stat, &page, error))
            return false;
        Bytes rest = buffer_bytes(&page);
        if (rest.size == 0)
            return true;
        for (VolumeEntry entry; message_list_next(&volume_entry_schema, &rest, &entry);) {
            Listed listed = {g_build_path("/", folder.path, entry.name, NULL), entry.stat,
                             folder.depth + 1};
            g_array_append_val(all, listed);
            *text_size += strlen(listed.path) + (S_ISLNK(entry.stat.mode) ? entry.stat.size : 0);
            request.offset = entry.position;
        }
        if (all->len > MAX_LISTED + 1)
            return fail(error, STATUS_INVALID, "the listing has more than %d entries", MAX_LISTED);
        if (*text_size > MAX_LISTED_MIB * MIB)
            return fail(error, STATUS_INVALID, "the listing has more than %d MiB of paths",
                        MAX_LISTED_MIB);
    }
}

bool volume_call_list(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    uint32_t depth = 1;
    if (!read_number(call, "depth", 1, MAX_DEPTH, &depth, error) ||
        !find(call, true, &found, error))
        return false;
    if (!S_ISDIR(found.stat.mode))
        return fail(error, STATUS_INVALID, "it is not a directory");

    g_autoptr(GArray) all = g_array_new(FALSE, FALSE, sizeof(Listed));
    g_array_set_clear_func(all, listed_clear);
    g_array_append_vals(all, &(Listed){g_strdup(found.path), found.stat}, 1);
    size_t text_size = 0;
    for (unsigned i = 0; i < all->len; i++) {
        Listed listed = g_array_index(all, Listed, i);
        if (S_ISDIR(listed.stat.mode) && listed.depth < depth &&
            !add_entries(&call->volume, listed, all, &text_size, error))
            return false;
    }
    g_array_sort(all, compare_paths);

    call->response = json_array();
    for (unsigned i = 1; i < all->len; i++) {
        const Listed *listed = &g_array_index(all, Listed, i);
        json_t *entry = describe(&call->volume, listed->path, &listed->stat, error);
        if (!entry)
            return false;
        json_array_append_new(call->response, entry);
    }
    return true;
}

bool volume_call_make_folder(VolumeCall *call, GError **error)
{
    VolumeRequest make = {.op = VOLUME_MAKE, .stat = default_stat(S_IFDIR | 0755)};
    g_auto(VolumePath) found = {0};
    bool force;
    if (!read_force(call, false, &force, error) || !read_attributes(call, &make.stat, error))
        return false;
    if (force) {
        /* As the parent of something, it is made with those above it, whoever else makes them. */
        g_autofree char *below = g_strconcat(call->path, "/_", NULL);
        return volume_path_find(&call->volume, below, false, &make.stat, &found, error) &&
               find(call, true, &found, error) && answer(call, &found, error);
    }
    if (!volume_path_find(&call->volume, call->path, false, NULL, &found, error))
        return false;
    make.inode = found.folder;
    make.name = found.name;
    return (!found.stat.inode || volume_refuse(error, EEXIST)) &&
           volume_ask(&call->volume, make, &found.stat, NULL, error) && answer(call, &found, error);
}

static bool check_file(const VolumeStat *stat, GError **error)
{
    return S_ISREG(stat->mode) ||
           (S_ISDIR(stat->mode) ? volume_refuse(error, EISDIR)
                                : fail(error, STATUS_INVALID, "it is not a regular file"));
}

bool volume_call_download(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    if (!find(call, true, &found, error))
        return false;
    call->file = found.stat;
    return check_file(&found.stat, error);
}

/* Without `force` the SDKs promise to overwrite, and with it false not to. */
static bool find_target(const VolumeCall *call, VolumePath *found, bool *force, GError **error)
{
    VolumeStat parents = default_stat(S_IFDIR);
    if (!read_force(call, true, force, error) || !read_attributes(call, &parents, error))
        return false;
    parents.mode = S_IFDIR | 0755;
    return volume_path_find(&call->volume, call->path, true, *force ? &parents : NULL, found,
                            error) &&
           (!found->stat.inode ||
            (*force ? check_file(&found->stat, error) : volume_refuse(error, EEXIST)));
}

bool volume_call_begin_upload(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    bool force;
    if (!find_target(call, &found, &force, error))
        return false;
    VolumeRequest make = {.op = VOLUME_MAKE,
                          .stat = found.stat.inode ? found.stat : default_stat(S_IFREG | 0644)};
    return read_attributes(call, &make.stat, error) &&
           volume_ask(&call->volume, make, &call->file, NULL, error);
}

bool volume_call_end_upload(VolumeCall *call, GError **error)
{
    g_auto(VolumePath) found = {0};
    bool force;
    if (!find_target(call, &found, &force, error))
        return false;
    VolumeRequest link = {.op = VOLUME_LINK,
                          .flags = force ? VOLUME_REPLACE : 0,
                          .inode = call->file.inode,
                          .new_parent = found.folder,
                          .new_name = found.name};
    return volume_ask(&call->volume, link, &found.stat, NULL, error) && answer(call, &found, error);
}
