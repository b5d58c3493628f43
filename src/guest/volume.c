#include "guest/volume.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>

#include "guest/defaults.h"
#include "guest/job.h"
#include "guest/journal.h"
#include "guest/kernel.h"
#include "guest/path.h"
#include "guest/volume_file.h"
#include "guest/volume_fuse.h"
#include "guest/volume_link.h"

typedef struct {
    Link link;
    char volume[NAME_SIZE];
    char *name, *path;
    int fd; /* from the mounting until the server takes it */
    FuseServer *server;
} Mount;

typedef struct {
    Job job;
    Call *call;
    const Defaults *defaults;
    List leaving, coming;
    Failure failure;
} Mounting;

static List mounts;

static void mount_free(Mount *entry)
{
    link_remove(&entry->link);
    free(entry->name);
    free(entry->path);
    free(entry);
}

/* The kernel's own 128 KiB would have the host decrypt each block eight times. */
static void read_further_ahead(const char *path)
{
    struct statx status;
    char setting[64];
    if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC, 0, &status) < 0)
        return;
    snprintf(setting, sizeof setting, "/sys/class/bdi/%u:%u/read_ahead_kb", status.stx_dev_major,
             status.stx_dev_minor);
    auto_close int fd = open(setting, O_WRONLY | O_CLOEXEC);
    kernel_write(fd, NUMBER_TEXT(VOLUME_READ_AHEAD_KIB));
}

static bool mount_one(Mount *entry, const Account *owner, Failure *failure)
{
    if (!path_make_folders(entry->path, owner, failure))
        return false;
    auto_close int fd = open("/dev/fuse", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    char options[128];
    snprintf(options, sizeof options,
             "fd=%d,rootmode=%o,user_id=0,group_id=0,default_permissions,allow_other", fd, S_IFDIR);
    if (fd < 0 || mount(entry->name, entry->path, "fuse.volume", MS_NOSUID | MS_NODEV | MS_NOATIME,
                        options) < 0)
        return failure_from_errno(failure, "cannot mount the volume %s at %s", entry->name,
                                  entry->path);
    read_further_ahead(entry->path);
    entry->fd = descriptor_take(&fd);
    return true;
}

static void change_mounts(void *data)
{
    Mounting *mounting = data;
    LIST_EACH (Mount, entry, &mounting->leaving, link)
        umount2(entry->path, MNT_DETACH);

    Account owner = {0};
    auto_free char *home = NULL;
    /* If the default user has gone, the folders above a mount are root's. */
    if (mounting->coming.first)
        defaults_locate(mounting->defaults, "", "", &owner, &home, &(Failure){0});
    LIST_EACH (Mount, entry, &mounting->coming, link)
        mount_one(entry, &owner, &mounting->failure);
    account_clear(&owner);
}

static void finish_mounting(void *data)
{
    auto_free Mounting *mounting = data;
    LIST_EACH (Mount, entry, &mounting->leaving, link)
        mount_free(entry);
    LIST_EACH (Mount, entry, &mounting->coming, link) {
        if (entry->fd < 0) {
            mount_free(entry);
            continue;
        }
        entry->server = fuse_start(entry->fd, entry->volume);
        list_append(&mounts, &entry->link);
    }
    if (mounting->failure.status)
        journal_add(GUEST_LOG_WARNING, "Volume not mounted", "reason", mounting->failure.message,
                    NULL);
    volume_link_expect(mounts.count > 0);
    defaults_release(mounting->defaults);
    call_conclude(mounting->call, &mounting->failure, NO_BYTES);
}

static void keep_or_add(Mounting *mounting, const VolumeMount *wanted)
{
    LIST_EACH (Mount, entry, &mounting->leaving, link) {
        if (strcmp(entry->volume, wanted->volume) == 0 && strcmp(entry->path, wanted->path) == 0 &&
            fuse_is_mounted(entry->server)) {
            list_append(&mounts, &entry->link);
            return;
        }
    }
    Mount *entry = NEW(Mount);
    *entry = (Mount){.name = text_copy(wanted->name), text_copy(wanted->path), .fd = -1};
    memcpy(entry->volume, wanted->volume, NAME_SIZE);
    list_append(&mounting->coming, &entry->link);
}

void volumes_mount(Call *call)
{
    Bytes rest = call->request.mounts.mounts;
    if (rest.size == 0 && mounts.count == 0) {
        call_succeed(call);
        return;
    }
    Mounting *mounting = NEW(Mounting);
    *mounting =
        (Mounting){{change_mounts, finish_mounting, mounting, JOB_VITAL}, call, defaults_hold()};
    LIST_EACH (Mount, entry, &mounts, link)
        list_append(&mounting->leaving, &entry->link);
    for (VolumeMount wanted; message_list_next(&volume_mount_schema, &rest, &wanted);)
        keep_or_add(mounting, &wanted);
    LIST_EACH (Mount, entry, &mounting->leaving, link)
        fuse_stop(entry->server);
    job_start(&mounting->job);
}

void volumes_serve(Call *call)
{
    static Task proceed = {fuse_proceed};
    if (mounts.count == 0) {
        call_succeed(call);
        return;
    }
    volume_link_accept(call, &proceed);
    volume_files_hold_again();
}
