#include "control/volume/path.h"

#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"
#include "control/volume/serve.h"

#define MAX_LINKS_FOLLOWED 40

void volume_path_clear(VolumePath *found)
{
    g_clear_pointer(&found->path, g_free);
}

bool volume_ask(const Volume *volume, VolumeRequest request, VolumeStat *stat, Buffer *data,
                GError **error)
{
    auto_buffer Buffer unused = {0};
    g_strlcpy(request.volume, volume->id, NAME_SIZE);
    request.name = request.name ? request.name : "";
    request.new_name = request.new_name ? request.new_name : "";
    return volume_serve(NULL, &request, stat, data ? data : &unused, error);
}

static bool fail_outside(GError **error)
{
    return fail(error, STATUS_INVALID, "it leads out of the volume");
}

/* An array of names. */
static GPtrArray *split(const char *path, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    if (strlen(path) >= PATH_MAX) {
        volume_refuse(error, ENAMETOOLONG);
        return NULL;
    }
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    for (char **part = parts; *part; part++) {
        bool up = g_str_equal(*part, "..");
        if (up && names->len == 0) {
            fail_outside(error);
            return NULL;
        }
        if (up)
            g_ptr_array_remove_index(names, names->len - 1);
        else if (**part && !g_str_equal(*part, "."))
            g_ptr_array_add(names, g_strdup(*part));
    }
    return g_steal_pointer(&names);
}

static bool ask_unless(int harmless, const Volume *volume, VolumeRequest request, VolumeStat *stat,
                       GError **error)
{
    g_autoptr(GError) fault = NULL;
    *stat = (VolumeStat){0};
    if (volume_ask(volume, request, stat, NULL, &fault) ||
        g_error_matches(fault, VOLUME_ERROR, harmless))
        return true;
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

static bool descend(const Volume *volume, const char *name, const VolumeStat *missing,
                    VolumePath *found, GError **error)
{
    if (!S_ISDIR(found->stat.mode))
        return volume_refuse(error, found->stat.inode ? ENOTDIR : ENOENT);
    found->folder = found->stat.inode;
    VolumeRequest lookup = {.op = VOLUME_LOOKUP, .inode = found->folder, .name = name};
    if (!ask_unless(ENOENT, volume, lookup, &found->stat, error))
        return false;
    if (found->stat.inode || !missing)
        return true;
    VolumeRequest make = {
        .op = VOLUME_MAKE, .inode = found->folder, .name = name, .stat = *missing};
    return ask_unless(EEXIST, volume, make, &found->stat, error) &&
           volume_ask(volume, lookup, &found->stat, NULL, error);
}

/* Leaves in `walked` the path, or, if it stops at a link, the one to try next. */
static bool walk(const Volume *volume, GString *walked, bool follow, const VolumeStat *parents,
                 VolumePath *found, bool *redirected, GError **error)
{
    g_autoptr(GPtrArray) names = split(walked->str, error);
    if (!names || !volume_ask(volume, (VolumeRequest){.op = VOLUME_STAT, .inode = VOLUME_ROOT},
                              &found->stat, NULL, error))
        return false;
    g_string_truncate(walked, 0);
    *redirected = false;
    for (unsigned i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        bool last = i + 1 == names->len;
        auto_buffer Buffer target = {0};
        if (!*redirected && !descend(volume, name, last ? NULL : parents, found, error))
            return false;
        if (!*redirected && S_ISLNK(found->stat.mode) && (follow || !last)) {
            if (!volume_ask(volume,
                            (VolumeRequest){.op = VOLUME_TARGET, .inode = found->stat.inode},
                            &found->stat, &target, error))
                return false;
            buffer_append(&target, BYTES("", 1));
            name = (const char *)buffer_bytes(&target).data;
            if (*name == '/')
                return fail_outside(error);
            *redirected = true;
        }
        g_string_append_printf(walked, "/%s", name);
    }
    return true;
}

bool volume_path_find(const Volume *volume, const char *path, bool follow,
                      const VolumeStat *parents, VolumePath *found, GError **error)
{
    g_autoptr(GString) walked = g_string_new(path);
    bool redirected = true;
    for (int links = 0; redirected; links++) {
        if (links > MAX_LINKS_FOLLOWED)
            return volume_refuse(error, ELOOP);
        if (!walk(volume, walked, follow, parents, found, &redirected, error))
            return false;
    }
    volume_path_clear(found);
    found->path = g_strdup(walked->len ? walked->str : "/");
    found->name = strrchr(found->path, '/') + 1;
    return true;
}
