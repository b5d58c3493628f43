#include "cli/machine.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/admin.h"
#include "cli/files.h"
#include "cli/host.h"
#include "cli/interrupt.h"
#include "cli/manager.h"
#include "cli/provision.h"
#include "cli/say.h"
#include "cli/slot.h"
#include "cli/tool.h"

#define DEFAULT_TENANT "default"

#define CHECK_INTERVAL_MS 25
#define PORT_RELEASE_TIMEOUT_S 5
#define SILENCE_TIMEOUT_S 60
#define READY_TIMEOUT_S 900

/* Services die a moment after their killed manager, and hold the port until then. */
static int bind_listener(const Installation *installation, Address *address, GError **error)
{
    g_autofree char *text = address_format(address);
    bool may_be_ours = g_strcmp0(text, installation->listen) == 0 &&
                       !installation_has(installation, SAVED_MARKER_FILE);
    g_autoptr(GTimer) timer = g_timer_new();
    while (may_be_ours && g_timer_elapsed(timer, NULL) < PORT_RELEASE_TIMEOUT_S) {
        int fd = address_listen(address, NULL);
        if (fd >= 0)
            return fd;
        g_usleep(CHECK_INTERVAL_MS * G_TIME_SPAN_MILLISECOND);
    }
    return address_listen(address, error);
}

/* Returns the listener, or -1. The quick checks come before the long work. */
static int prepare(Installation *installation, const char *listen, GError **error)
{
    Address address;
    g_autoptr(Config) config = installation_config(installation->dir, error);
    if (!config || !address_parse(&address, listen ? listen : config->listen, error))
        return -1;
    const char *accelerator = host_choose_accelerator(config, &address, error);
    if (!accelerator || !tool_check_all(error) || !provision_check_programs(error))
        return -1;
    auto_fd int listener = bind_listener(installation, &address, error);
    if (listener < 0 || !provision(installation, config, &address, accelerator, error))
        return -1;
    return g_steal_fd(&listener);
}

static bool ensure_api_key(const Installation *installation, GError **error)
{
    if (installation_has(installation, API_KEY_FILE))
        return true;
    g_autofree char *key = admin_create_key(installation, DEFAULT_TENANT, error);
    g_autofree char *path = installation_path(installation, API_KEY_FILE);
    return key && file_replace(path, bytes_of_text(key), ROOT_USER, 0600, error);
}

static bool await_ready(const Installation *installation, int manager, goffset log_start,
                        const Interrupts *interrupts, GError **error)
{
    g_autoptr(GTimer) total = g_timer_new();
    g_autoptr(GTimer) silence = g_timer_new();
    g_autoptr(GString) shown = g_string_new(NULL);
    while (g_timer_elapsed(total, NULL) < READY_TIMEOUT_S) {
        g_autoptr(AdminStatus) status = admin_status(installation, NULL);
        if (status) {
            if (*status->problem)
                return manager_fail(installation, log_start, status->problem, error);
            if (status->ready)
                return ensure_api_key(installation, error);
            if (*status->progress && !g_str_equal(status->progress, shown->str))
                say("  %s", g_string_assign(shown, status->progress)->str);
            g_timer_start(silence);
        } else if (g_timer_elapsed(silence, NULL) > SILENCE_TIMEOUT_S) {
            return manager_fail(installation, log_start, "the control plane does not answer",
                                error);
        }

        Wake wake = interrupts_wait(interrupts, manager, CHECK_INTERVAL_MS);
        if (wake == WAKE_INTERRUPT)
            return fail(error, STATUS_CANCELLED, "interrupted");
        if (wake == WAKE_EXIT)
            return manager_fail(installation, log_start, "the node manager has exited", error);
    }
    return manager_fail(installation, log_start, "the node does not become ready", error);
}

static bool start(Installation *installation, const char *listen, GError **error)
{
    auto_fd int listener = prepare(installation, listen, error);
    if (listener < 0)
        return false;

    say("Starting Space with %s", host_describe_accelerator(installation->accelerator));
    goffset log_start = manager_log_size(installation);
    g_auto(Interrupts) interrupts = interrupts_catch();
    auto_fd int manager = manager_start(installation, listener, error);
    if (manager < 0)
        return false;
    fd_clear(&listener);
    if (await_ready(installation, manager, log_start, &interrupts, error))
        return true;
    manager_abandon(installation, manager);
    return false;
}

static bool join(const Installation *installation, int manager, const char *listen, GError **error)
{
    Address wanted = {0};
    if (listen && !address_parse(&wanted, listen, error))
        return false;
    say("Space is already running in %s", installation->dir);
    g_autofree char *text = address_format(&wanted);
    if (wanted.port != 0 && g_strcmp0(text, installation->listen) != 0)
        say("It keeps its address; run `space down` first to move it to %s", text);

    g_auto(Interrupts) interrupts = interrupts_catch();
    return await_ready(installation, manager, manager_log_size(installation), &interrupts, error);
}

/* Adds each folder that it makes to `made`, the deepest first. */
static bool make_folders(const char *dir, GPtrArray *made, GError **error)
{
    char *path = g_canonicalize_filename(dir, NULL);
    for (; access(path, F_OK) < 0 && errno == ENOENT; path = g_path_get_dirname(path))
        g_ptr_array_add(made, path);
    g_free(path);
    if (g_mkdir_with_parents(dir, 0755) < 0)
        return fail_errno(error, "cannot create %s", dir);
    return true;
}

Installation *machine_start(const char *dir, const char *listen, GError **error)
{
    if (!host_check_root(error))
        return NULL;

    g_autoptr(GPtrArray) made = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(Installation) installation = NULL;
    while (!installation) {
        g_autoptr(GError) problem = NULL;
        if (!make_folders(dir, made, error))
            return NULL;
        installation = installation_lock(dir, &problem);
        if (problem && error_status(problem) != STATUS_NOT_FOUND) {
            g_propagate_error(error, g_steal_pointer(&problem));
            return NULL;
        }
    }

    auto_fd int manager = -1;
    if (!manager_find(installation, &manager, error))
        return NULL;
    if (manager >= 0 ? join(installation, manager, listen, error)
                     : start(installation, listen, error)) {
        installation_unlock(installation);
        return g_steal_pointer(&installation);
    }
    /* Removes only what is still empty. */
    for (unsigned i = 0; i < made->len; i++)
        rmdir(made->pdata[i]);
    return NULL;
}

bool machine_stop(const char *dir, bool purge, GError **error)
{
    if (!host_check_root(error))
        return false;

    g_autoptr(GError) problem = NULL;
    g_autoptr(Installation) installation = installation_lock(dir, &problem);
    if (problem && error_status(problem) != STATUS_NOT_FOUND) {
        g_propagate_error(error, g_steal_pointer(&problem));
        return false;
    }
    if (!installation || !installation->recorded) {
        say("There is no installation in %s", dir);
        return true;
    }

    if (!manager_stop(installation, !purge, error) ||
        (purge && !(installation_remove(installation, error) && slot_release(installation, error))))
        return false;
    say(purge ? "Space has stopped, and its data in %s is removed"
              : "Space has stopped; its data is in %s",
        installation->dir);
    return true;
}
