#include "guest/entry.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "guest/account.h"
#include "guest/resource.h"

/* What ext4 can hold for one file. Asking for more makes the kernel allocate more. */
#define ATTRIBUTES_SIZE (4 * KIB)

static void read_metadata(const char *path, Buffer *metadata)
{
    ssize_t size = listxattr(path, NULL, 0);
    if (size <= 0)
        return;
    auto_free char *names = allocated(malloc((size_t)size));
    size = listxattr(path, names, (size_t)size);
    TextList list = {names, size > 0 ? (size_t)size : 0};
    TEXT_LIST_FOREACH (name, list) {
        char value[ATTRIBUTES_SIZE + 1];
        if (strncmp(name, GUEST_METADATA_PREFIX, strlen(GUEST_METADATA_PREFIX)) != 0 ||
            (size = getxattr(path, name, value, ATTRIBUTES_SIZE)) < 0)
            continue;
        value[size] = '\0';
        text_list_add(metadata, name + strlen(GUEST_METADATA_PREFIX));
        text_list_add(metadata, value);
    }
}

bool entry_set_metadata(int fd, TextList metadata, Failure *failure)
{
    for (const char *key, *value = NULL; (key = text_list_next(metadata, value));) {
        value = text_list_next(metadata, key);
        char name[XATTR_NAME_MAX + 1];
        if (!value || snprintf(name, sizeof name, GUEST_METADATA_PREFIX "%s", key) > XATTR_NAME_MAX)
            return failure_set(failure, STATUS_INVALID, "bad metadata key '%s'", key);
        if (fsetxattr(fd, name, value, strlen(value), 0) < 0)
            return failure_from_errno(failure, "cannot store the metadata '%s'", key);
    }
    return true;
}

/* Returns the mode of what the link leads to, or 0. */
static uint32_t follow_link(const char *path, char target[PATH_MAX])
{
    struct stat status;
    if (!realpath(path, target)) {
        ssize_t length = readlink(path, target, PATH_MAX - 1);
        target[length > 0 ? length : 0] = '\0';
    }
    return stat(path, &status) == 0 ? status.st_mode : 0;
}

bool entry_describe(const char *path, Buffer *entry, Failure *failure)
{
    struct stat status;
    if (lstat(path, &status) < 0) {
        if (errno == ENOTDIR)
            errno = ENOENT;
        return failure_from_errno(failure, "cannot find '%s'", path);
    }

    char owner[ACCOUNT_NAME_SIZE], group[ACCOUNT_NAME_SIZE], target[PATH_MAX];
    auto_buffer Buffer metadata = {0};
    account_name_user(status.st_uid, owner);
    account_name_group(status.st_gid, group);
    read_metadata(path, &metadata);
    GuestEntry description = {.path = path,
                              .mode = status.st_mode,
                              .size = (uint64_t)status.st_size,
                              .modified_ns = entry_modified_ns(&status),
                              .owner = owner,
                              .group = group,
                              .metadata = text_list_of(&metadata)};
    if (S_ISLNK(status.st_mode)) {
        description.target_mode = follow_link(path, target);
        description.link_target = target;
    }
    message_encode(&guest_entry_schema, &description, entry);
    return true;
}

int64_t entry_modified_ns(const struct stat *status)
{
    int64_t time;
    if (__builtin_mul_overflow(status->st_mtim.tv_sec, 1000000000, &time) ||
        __builtin_add_overflow(time, status->st_mtim.tv_nsec, &time))
        return status->st_mtim.tv_sec < 0 ? INT64_MIN : INT64_MAX;
    return time;
}

void batch_add(Buffer *batch, Bytes item)
{
    buffer_append(batch, BYTES(&item.size, sizeof item.size));
    buffer_append(batch, item);
}

bool batch_take(Buffer *batch, Bytes *item)
{
    Bytes rest = buffer_bytes(batch);
    if (rest.size == 0)
        return false;
    memcpy(&item->size, rest.data, sizeof item->size);
    item->data = rest.data + sizeof item->size;
    buffer_consume(batch, sizeof item->size + item->size);
    return true;
}
