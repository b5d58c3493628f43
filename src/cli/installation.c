#include "cli/installation.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/files.h"

#define FORMAT_VERSION 1
#define GROUP "installation"
#define FILE_SYSTEM_DIR "lost+found"

static const struct {
    const char *key;
    size_t offset;
} texts[] = {
    {"listen", offsetof(Installation, listen)},
    {"runtime", offsetof(Installation, runtime)},
    {"image", offsetof(Installation, image)},
    {"accelerator", offsetof(Installation, accelerator)},
};

/* All that a folder may hold before it becomes an installation. */
static const char *const harmless_names[] = {CONFIG_FILE, FILE_SYSTEM_DIR, RECORD_FILE ASIDE_SUFFIX,
                                             NULL};

static char **text_at(Installation *installation, size_t index)
{
    return G_STRUCT_MEMBER_P(installation, texts[index].offset);
}

void installation_free(Installation *installation)
{
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(*text_at(installation, i));
    fd_clear(&installation->fd);
    free(installation->dir);
    g_free(installation);
}

char *installation_path(const Installation *installation, const char *name)
{
    return g_build_filename(installation->dir, name, NULL);
}

bool installation_has(const Installation *installation, const char *name)
{
    return faccessat(installation->fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

Config *installation_config(const char *dir, GError **error)
{
    g_autofree char *path = g_build_filename(dir, CONFIG_FILE, NULL);
    return config_load(path, error);
}

static bool only_root_writes(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0 && status.st_uid == ROOT_USER &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static bool load_record(Installation *installation, GError **error)
{
    if (!installation_has(installation, RECORD_FILE))
        return true;

    /* Root runs the programs in this folder, and may remove it. */
    g_autofree char *path = installation_path(installation, RECORD_FILE);
    if (!only_root_writes(installation->dir) || !only_root_writes(path))
        return fail(error, STATUS_FORBIDDEN,
                    "%s and its folder must belong to root, and be writable by no one else", path);

    g_autoptr(GKeyFile) file = g_key_file_new();
    g_key_file_load_from_file(file, path, G_KEY_FILE_NONE, NULL);
    int format = g_key_file_get_integer(file, GROUP, "format", NULL);
    if (format > FORMAT_VERSION)
        return fail(error, STATUS_UNSUPPORTED, "%s was made by a newer version of Space",
                    installation->dir);

    g_autofree char *slot_text = g_key_file_get_string(file, GROUP, "slot", NULL);
    guint64 slot;
    size_t present = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        *text_at(installation, i) = g_key_file_get_string(file, GROUP, texts[i].key, NULL);
        present += *text_at(installation, i) != NULL;
    }
    if (format != FORMAT_VERSION || (present != 0 && present != G_N_ELEMENTS(texts)) ||
        !slot_text || !g_ascii_string_to_unsigned(slot_text, 10, 0, SLOT_COUNT - 1, &slot, NULL))
        return fail(error, STATUS_INVALID, "%s is not the record of a Space installation", path);
    installation->slot = (unsigned)slot;
    installation->recorded = true;
    return true;
}

bool installation_save(Installation *installation, GError **error)
{
    g_autoptr(GKeyFile) file = g_key_file_new();
    g_key_file_set_integer(file, GROUP, "format", FORMAT_VERSION);
    g_key_file_set_uint64(file, GROUP, "slot", installation->slot);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (*text_at(installation, i))
            g_key_file_set_string(file, GROUP, texts[i].key, *text_at(installation, i));
    g_key_file_set_comment(file, NULL, NULL, " Written by `space up`. Settings are in " CONFIG_FILE,
                           NULL);

    g_autofree char *text = g_key_file_to_data(file, NULL, NULL);
    g_autofree char *path = installation_path(installation, RECORD_FILE);
    if (!folder_ensure(installation->dir, ROOT_USER, 0755, error) ||
        !file_replace(path, bytes_of_text(text), ROOT_USER, 0644, error))
        return false;
    installation->recorded = true;
    return true;
}

static void *fail_missing(const char *dir, GError **error)
{
    fail(error, STATUS_NOT_FOUND, "there is no installation in %s; `sudo space up` makes one", dir);
    return NULL;
}

static Installation *open_folder(const char *dir, GError **error)
{
    g_autoptr(Installation) installation = g_new0(Installation, 1);
    installation->fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (installation->fd >= 0 && (installation->dir = realpath(dir, NULL)))
        return g_steal_pointer(&installation);
    if (errno == ENOENT)
        return fail_missing(dir, error);
    fail_errno(error, "cannot open %s", dir);
    return NULL;
}

Installation *installation_open(const char *dir, GError **error)
{
    g_autoptr(Installation) installation = open_folder(dir, error);
    if (!installation || !load_record(installation, error))
        return NULL;
    return installation->listen ? g_steal_pointer(&installation) : fail_missing(dir, error);
}

/* Storage that the operator has mounted as the object store is not Space's to remove. */
static bool is_outside_store(const char *dir, const char *name)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    struct statx status;
    return g_str_equal(name, OBJECTS_DIR) &&
           statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_MOUNT_ROOT);
}

static bool check_unused(const char *dir, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(dir, 0, error);
    if (!listing)
        return false;
    for (const char *name; (name = g_dir_read_name(listing));)
        if (!g_strv_contains(harmless_names, name) && !is_outside_store(dir, name))
            return fail(error, STATUS_INVALID,
                        "%s is not empty and not a Space installation; choose another --dir", dir);
    return true;
}

Installation *installation_lock(const char *dir, GError **error)
{
    g_autoptr(Installation) installation = open_folder(dir, error);
    if (!installation ||
        !file_lock(installation->fd, "another space command on this installation", error))
        return NULL;

    /* Whoever had the turn before may have removed the folder. */
    struct stat status;
    if (fstat(installation->fd, &status) < 0 || status.st_nlink == 0)
        return fail_missing(dir, error);
    if (!load_record(installation, error) ||
        (!installation->recorded && !check_unused(installation->dir, error)))
        return NULL;
    return g_steal_pointer(&installation);
}

void installation_unlock(Installation *installation)
{
    flock(installation->fd, LOCK_UN);
}

bool installation_remove(const Installation *installation, GError **error)
{
    g_autoptr(GDir) listing = g_dir_open(installation->dir, 0, error);
    if (!listing)
        return false;
    for (const char *name; (name = g_dir_read_name(listing));) {
        g_autofree char *path = installation_path(installation, name);
        if (!g_str_equal(name, RECORD_FILE) && !g_str_equal(name, FILE_SYSTEM_DIR) &&
            !is_outside_store(installation->dir, name) && !tree_remove(path, error))
            return false;
    }

    /* The record goes last, so that an interrupted removal can be repeated. */
    if (unlinkat(installation->fd, RECORD_FILE, 0) < 0)
        return fail_errno(error, "cannot remove the record in %s", installation->dir);
    /* A mount point stays. */
    rmdir(installation->dir);
    return true;
}
