#include "control/volume/serve.h"

#include <errno.h>

#include "base/error.h"
#include "base/log.h"
#include "control/volume/content.h"
#include "control/volume/tree.h"

static ChangeStep *const steps[] = {
    [VOLUME_MAKE] = tree_make,       [VOLUME_LINK] = tree_link, [VOLUME_REMOVE] = tree_remove,
    [VOLUME_RENAME] = tree_rename,   [VOLUME_SET] = tree_set,   [VOLUME_HOLD] = tree_hold,
    [VOLUME_RELEASE] = tree_release,
};

static bool note_use(Change *change, void *unused, GError **error)
{
    Inode inode;
    if (!inode_get(&change->volume, change->request->inode, &inode, error))
        return false;
    inode_note_use(change, &inode);
    inode_update(change, &inode);
    return true;
}

static bool read_file(const Volume *volume, const VolumeRequest *request, const Inode *inode,
                      Buffer *data, GError **error)
{
    g_auto(Change) change = {.request = request};
    bool soon_due = inode->due_ms && inode->due_ms < now_ms() + INODE_USE_GRACE_MS / 2;
    /* Its blocks read as holes once it is collected, so it must still be there afterwards. */
    return (!soon_due || change_make(&change, note_use, NULL, error)) &&
           content_read(volume, inode, request->offset, request->size, data, error) &&
           inode_get(volume, request->inode, &(Inode){0}, error);
}

static bool look(const VolumeRequest *request, Inode *inode, Buffer *data, GError **error)
{
    Volume volume;
    if (!volume_get(NULL, request->volume, &volume, error) ||
        !inode_get(&volume, request->inode, inode, error))
        return false;
    VolumeUsage usage = volume_usage(&volume);
    switch (request->op) {
    case VOLUME_STAT:
        return true;
    case VOLUME_LOOKUP:
        return tree_check_name(request->name, error) &&
               (inode->stat.links > 0 || volume_refuse(error, ESTALE)) &&
               inode_lookup(&volume, request->inode, request->name, inode, error) &&
               (inode->stat.inode || volume_refuse(error, ENOENT));
    case VOLUME_LIST:
        return inode_list(&volume, request->inode, request->offset, request->size, data, error);
    case VOLUME_READ:
        return read_file(&volume, request, inode, data, error);
    case VOLUME_TARGET:
        return inode_target(&volume, request->inode, data, error);
    case VOLUME_USAGE:
        message_encode(&volume_usage_schema, &usage, data);
        return true;
    case VOLUME_SYNC:
        return db_sync(error);
    default:
        return volume_refuse(error, ENOSYS);
    }
}

static bool alter(const char *sandbox, const VolumeRequest *request, ChangeStep *step, Inode *inode,
                  GError **error)
{
    g_auto(Change) change = {.request = request, .sandbox = sandbox};
    if (!(step ? change_make(&change, step, NULL, error) : content_write(&change, error)))
        return false;
    /* The change is made, even if its subject has been collected since. */
    g_autoptr(GError) fault = NULL;
    if (!change.subject || inode_get(&change.volume, change.subject, inode, &fault) ||
        (fault->domain == VOLUME_ERROR && request->op != VOLUME_MAKE))
        return true;
    g_propagate_error(error, g_steal_pointer(&fault));
    return false;
}

bool volume_serve(const char *sandbox, const VolumeRequest *request, VolumeStat *stat, Buffer *data,
                  GError **error)
{
    ChangeStep *step = request->op < G_N_ELEMENTS(steps) ? steps[request->op] : NULL;
    Inode inode = {0};
    if (!(step || request->op == VOLUME_WRITE ? alter(sandbox, request, step, &inode, error)
                                              : look(request, &inode, data, error)))
        return false;
    *stat = inode.stat;
    return true;
}

static bool is_mounted(const Sandbox *sandbox, const char *volume)
{
    VolumeMount mount;
    for (Bytes rest = sandbox->mounts; message_list_next(&volume_mount_schema, &rest, &mount);)
        if (g_str_equal(mount.volume, volume))
            return true;
    return false;
}

static int errno_of(const GError *error, const char *volume)
{
    if (error->domain == VOLUME_ERROR)
        return error->code;
    if (error_status(error) == STATUS_NOT_FOUND)
        return ESTALE;
    if (error_status(error) == STATUS_DISCONNECTED || error_status(error) == STATUS_EXHAUSTED)
        return EAGAIN;
    log_warning("volume %s: %s", volume, error->message);
    return error_status(error) == STATUS_NO_SPACE ? ENOSPC : EIO;
}

bool volume_serve_guest(const Sandbox *sandbox, Bytes body, Buffer *reply, GError **error)
{
    VolumeRequest request;
    if (!message_decode(&volume_request_schema, body, &request) || request.slot >= VOLUME_SLOTS)
        return fail(error, STATUS_INVALID, "the request is malformed");

    VolumeReply answer = {0};
    auto_buffer Buffer data = {0};
    g_autoptr(GError) fault = NULL;
    if (!is_mounted(sandbox, request.volume))
        answer.error = ESTALE;
    else if (volume_serve(sandbox->execution.sandbox, &request, &answer.stat, &data, &fault))
        answer.data = buffer_bytes(&data);
    else
        answer.error = (uint32_t)errno_of(fault, request.volume);
    message_encode(&volume_reply_schema, &answer, reply);
    return true;
}
