#include "cli/slot.h"

#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/cache.h"
#include "cli/files.h"

#define SLOTS "slots"

static char *link_path(unsigned slot)
{
    return g_strdup_printf(CACHE_DIR "/" SLOTS "/%u", slot);
}

/* The folder of another installation that holds the slot, or NULL. */
static char *other_holder(unsigned slot, const Installation *installation)
{
    g_autofree char *link = link_path(slot);
    g_autofree char *dir = g_file_read_link(link, NULL);
    if (!dir || g_str_equal(dir, installation->dir))
        return NULL;
    g_autofree char *record = g_build_filename(dir, RECORD_FILE, NULL);
    return file_exists(record) ? g_steal_pointer(&dir) : NULL;
}

bool slot_is_foreign(const Installation *installation)
{
    g_autofree char *holder = other_holder(installation->slot, installation);
    return holder != NULL;
}

/* As it has if a folder was deleted while its installation ran. */
static bool has_cgroup(unsigned slot)
{
    g_autofree char *unified = g_strdup_printf("/sys/fs/cgroup/space-%u", slot);
    g_autofree char *legacy = g_strdup_printf("/sys/fs/cgroup/pids/space-%u", slot);
    return file_exists(unified) || file_exists(legacy);
}

/* Starts from a hash of the path, so that slots seldom collide even if the links are lost. */
static bool choose(Installation *installation, GError **error)
{
    unsigned first = g_str_hash(installation->dir) % SLOT_COUNT;
    for (unsigned i = 0; i < SLOT_COUNT; i++) {
        installation->slot = (first + i) % SLOT_COUNT;
        if (!slot_is_foreign(installation) && !has_cgroup(installation->slot))
            return true;
    }
    return fail(error, STATUS_EXHAUSTED, "this host already has %d installations", SLOT_COUNT);
}

bool slot_claim(Installation *installation, GError **error)
{
    auto_fd int lock = cache_lock(SLOTS, error);
    if (lock < 0 || !folder_ensure(CACHE_DIR "/" SLOTS, ROOT_USER, 0700, error) ||
        (!installation->recorded && !choose(installation, error)))
        return false;

    g_autofree char *holder = other_holder(installation->slot, installation);
    if (holder)
        return fail(error, STATUS_CONFLICT,
                    "%s has the same users as %s, so only one of them can be kept on this host",
                    installation->dir, holder);
    g_autofree char *link = link_path(installation->slot);
    unlink(link);
    if (symlink(installation->dir, link) < 0)
        return fail_errno(error, "cannot create %s", link);
    return installation->recorded || installation_save(installation, error);
}

bool slot_release(const Installation *installation, GError **error)
{
    auto_fd int lock = cache_lock(SLOTS, error);
    g_autofree char *link = link_path(installation->slot);
    return lock >= 0 && (slot_is_foreign(installation) || tree_remove(link, error));
}
