#include "bench/site.h"

#include "base/error.h"
#include "base/layout.h"
#include "bench/pace.h"
#include "cli/admin.h"
#include "cli/files.h"
#include "cli/machine.h"
#include "cli/say.h"

/* /tmp is often memory, where nothing is durable and everything is fast. */
#define FOLDER_TEMPLATE "/var/tmp/space-bench-XXXXXX"
#define SETTLE_INTERVAL_MS 50

char *site_make_folder(GError **error)
{
    g_autofree char *path = g_strdup(FOLDER_TEMPLATE);
    if (g_mkdtemp(path))
        return g_steal_pointer(&path);
    fail_errno(error, "cannot create " FOLDER_TEMPLATE);
    return NULL;
}

static bool connect_site(Site *site, GError **error)
{
    if (!site->installation)
        return false;
    g_autoptr(AdminStatus) status = admin_status(site->installation, error);
    if (!status)
        return false;
    if (!status->ready)
        return fail(error, STATUS_UNAVAILABLE, "Space is not ready in %s", site->installation->dir);
    site->usual_pool_size = site->pool_size = status->pool_size;
    Access *access = access_from_installation(site->installation, false, error);
    if (access)
        site->client = client_new(access);
    return access != NULL;
}

Site *site_join(const char *dir, GError **error)
{
    g_autoptr(Site) site = g_new0(Site, 1);
    site->installation = installation_open(dir, error);
    return connect_site(site, error) ? g_steal_pointer(&site) : NULL;
}

Site *site_start(const char *settings, GError **error)
{
    g_autoptr(Site) site = g_new0(Site, 1);
    site->temporary_dir = site_make_folder(error);
    if (!site->temporary_dir)
        return NULL;
    g_autofree char *config = g_build_filename(site->temporary_dir, CONFIG_FILE, NULL);
    if (!file_replace(config, bytes_of_text(settings), ROOT_USER, 0644, error))
        return NULL;
    site->installation = machine_start(site->temporary_dir, "127.0.0.1:0", error);
    return connect_site(site, error) ? g_steal_pointer(&site) : NULL;
}

void site_free(Site *site)
{
    g_clear_pointer(&site->stock, stock_free);
    g_clear_pointer(&site->client, client_free);
    g_clear_pointer(&site->installation, installation_free);

    /* A start that failed early has left no installation, only the folder. */
    g_autoptr(GError) error = NULL;
    const char *dir = site->temporary_dir;
    if (dir && !(machine_stop(dir, true, &error) && tree_remove(dir, &error)))
        say("Cannot remove %s: %s", dir, error->message);
    g_free(site->temporary_dir);
    g_free(site);
}

bool site_resize_pool(Site *site, unsigned size, GError **error)
{
    if (size == site->pool_size)
        return true;
    site->pool_size = size;
    return admin_resize_pool(site->installation, size, error);
}

bool site_settle(Site *site, GError **error)
{
    unsigned most_ready = 0;
    double deadline = pace_now() + STEP_TIMEOUT_MS;
    while (pace_now() < deadline) {
        /* Sleeps first, since the node's last change may not have been reported yet. */
        if (!pace_sleep(SETTLE_INTERVAL_MS, error))
            return false;
        g_autoptr(AdminStatus) status = admin_status(site->installation, error);
        if (!status)
            return false;
        if (status->pool_ready == site->pool_size)
            return true;
        if (status->pool_ready > most_ready) {
            most_ready = status->pool_ready;
            deadline = pace_now() + STEP_TIMEOUT_MS;
        }
    }
    return fail(error, STATUS_TIMEOUT, "the pool does not fill");
}

bool site_reset(Site *site, GError **error)
{
    bool killed = client_kill_all(site->client, error);
    return site_resize_pool(site, site->usual_pool_size, killed ? error : NULL) && killed;
}

const Stock *site_stock(Site *site, GError **error)
{
    if (!site->stock)
        site->stock = stock_new(site->installation, error);
    return site->stock;
}
