#include "control/e2b/volumes.h"

#include "base/error.h"
#include "control/token.h"
#include "control/volume/volume.h"

#define MAX_MOUNT_PATH_LENGTH 1024

static json_t *describe(const Volume *volume)
{
    return json_pack("{s:s, s:s}", "volumeID", volume->id, "name", volume->name);
}

static bool answer_with_token(ApiCall *call, const Volume *volume)
{
    Token token = token_for(TOKEN_VOLUME, volume->id);
    call->response = describe(volume);
    json_object_set_new(call->response, "token", json_string(token.text));
    return true;
}

static bool create(ApiCall *call, GError **error)
{
    static const char *const known[] = {"name", NULL};
    const char *name = "";
    Volume volume;
    return json_only_members(call->body, known, error) &&
           json_member_text(call->body, "name", &name, error) &&
           volume_create(call->tenant, name, &volume, error) && answer_with_token(call, &volume);
}

static bool get(ApiCall *call, GError **error)
{
    Volume volume;
    return volume_get(call->tenant, call->name, &volume, error) && answer_with_token(call, &volume);
}

static bool list(ApiCall *call, GError **error)
{
    g_autoptr(GArray) volumes = volume_list(call->tenant, error);
    if (!volumes)
        return false;
    call->response = json_array();
    for (unsigned i = 0; i < volumes->len; i++)
        json_array_append_new(call->response, describe(&g_array_index(volumes, Volume, i)));
    return true;
}

static bool destroy(ApiCall *call, GError **error)
{
    Volume volume;
    return volume_get(call->tenant, call->name, &volume, error) && volume_delete(&volume, error);
}

const Endpoint e2b_volume_endpoints[] = {
    {"GET", "/volumes", list, 200, WAITS_ON_DATABASE},
    {"POST", "/volumes", create, 201, WAITS_ON_DATABASE},
    {"GET", "/volumes/*", get, 200, WAITS_ON_DATABASE},
    {"DELETE", "/volumes/*", destroy, 204, WAITS_ON_DATABASE},
    {NULL},
};

static bool is_within(const char *path, const char *folder)
{
    size_t length = strlen(folder);
    return strncmp(path, folder, length) == 0 && (path[length] == '/' || !path[length]);
}

static bool check_mount_path(const char *path, Bytes earlier, GError **error)
{
    /* The guest daemon, which serves the volume, would wait for itself in /etc and /run/space. */
    static const char *const folders[] = {"/", "/etc", "/run", "/var/run", NULL};
    static const char *const trees[] = {"/dev", "/proc", "/sys", "/run/space", "/var/run/space"};
    bool vital = g_strv_contains(folders, path);
    for (size_t i = 0; i < G_N_ELEMENTS(trees); i++)
        vital |= is_within(path, trees[i]);
    if (vital)
        return fail(error, STATUS_INVALID, "a volume cannot be mounted at %s", path);

    for (VolumeMount other; message_list_next(&volume_mount_schema, &earlier, &other);)
        if (is_within(path, other.path) || is_within(other.path, path))
            return fail(error, STATUS_INVALID, "%s overlaps the mount at %s", path, other.path);
    return true;
}

static bool read_mount(const char *tenant, const json_t *item, Buffer *mounts, GError **error)
{
    static const char *const known[] = {"name", "path", NULL};
    VolumeMount mount = {0};
    if (!json_only_members(item, known, error) ||
        !json_member_text(item, "name", &mount.name, error) ||
        !json_member_text(item, "path", &mount.path, error))
        return false;
    if (!mount.name || !mount.path)
        return fail(error, STATUS_INVALID, "a mount needs a name and a path");
    if (*mount.path != '/' || strlen(mount.path) > MAX_MOUNT_PATH_LENGTH)
        return fail(error, STATUS_INVALID, "the path must be absolute, and at most %d bytes",
                    MAX_MOUNT_PATH_LENGTH);

    g_autofree char *path = g_canonicalize_filename(mount.path + strspn(mount.path, "/"), "/");
    Volume volume;
    if (!check_mount_path(path, buffer_bytes(mounts), error) ||
        !volume_find(tenant, mount.name, &volume, error))
        return false;
    mount.path = path;
    g_strlcpy(mount.volume, volume.id, NAME_SIZE);
    message_list_add(&volume_mount_schema, &mount, mounts);
    return true;
}

bool e2b_read_mounts(const char *tenant, const json_t *body, Buffer *mounts, GError **error)
{
    json_t *items = NULL, *item;
    size_t index;
    if (!json_member_array(body, "volumeMounts", &items, error))
        return false;
    if (json_array_size(items) > VOLUME_MAX_MOUNTS)
        return fail(error, STATUS_INVALID, "volumeMounts may list %d volumes", VOLUME_MAX_MOUNTS);
    json_array_foreach (items, index, item)
        if (!read_mount(tenant, item, mounts, error))
            return fail_context(error, "volumeMounts[%zu]", index);
    return true;
}

json_t *e2b_describe_mounts(Bytes mounts)
{
    json_t *items = json_array();
    for (VolumeMount mount; message_list_next(&volume_mount_schema, &mounts, &mount);)
        json_array_append_new(items,
                              json_pack("{s:s, s:s}", "name", mount.name, "path", mount.path));
    return items;
}
