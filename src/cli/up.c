#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/command.h"
#include "cli/host.h"
#include "cli/interrupt.h"
#include "cli/machine.h"
#include "cli/manager.h"
#include "cli/say.h"

#define FOLLOW_INTERVAL_MS 200

static void announce(const Installation *installation)
{
    g_autofree char *dir = g_shell_quote(installation->dir);
    bool usual = g_str_equal(installation->dir, DEFAULT_DIR);
    say("Space is ready on %s, with %s", installation->listen,
        host_describe_accelerator(installation->accelerator));
    say("`space env%s%s` prints what a client needs", usual ? "" : " --dir ", usual ? "" : dir);
}

static void copy_new_lines(int log, off_t *offset)
{
    if (lseek(log, 0, SEEK_END) < *offset)
        *offset = 0;
    char text[4096];
    for (ssize_t size; (size = pread(log, text, sizeof text, *offset)) > 0; *offset += size)
        fd_write_all(STDERR_FILENO, BYTES(text, (size_t)size), NULL);
}

static bool stay_in_foreground(const Installation *installation, GError **error)
{
    g_auto(Interrupts) interrupts = interrupts_catch();
    off_t offset = manager_log_size(installation);
    auto_fd int log = openat(installation->fd, LOG_FILE, O_RDONLY | O_CLOEXEC);
    auto_fd int manager = -1;
    if (!manager_find(installation, &manager, error))
        return false;
    announce(installation);
    say("Following the log; Ctrl-C saves the sandboxes and stops");

    Wake wake = manager < 0 ? WAKE_EXIT : WAKE_TIMEOUT;
    while (wake == WAKE_TIMEOUT) {
        wake = interrupts_wait(&interrupts, manager, FOLLOW_INTERVAL_MS);
        copy_new_lines(log, &offset);
    }
    if (wake == WAKE_INTERRUPT)
        return machine_stop(installation->dir, false, error);

    /* If `space down` is at work, its result shows once it has had its turn. */
    g_autoptr(Installation) after = installation_lock(installation->dir, NULL);
    if (after && after->recorded && !installation_has(after, SAVED_MARKER_FILE))
        return fail(error, STATUS_UNAVAILABLE,
                    "the node manager has exited; `space up` starts it again and adopts the "
                    "sandboxes that still run");
    say("Space has stopped");
    return true;
}

int command_up(Invocation *invocation, GError **error)
{
    g_autofree char *listen = NULL;
    gboolean detach = FALSE;
    const GOptionEntry options[] = {
        {"listen", 0, 0, G_OPTION_ARG_FILENAME, &listen,
         "The API's address; port 0 picks a free one (default: see " CONFIG_FILE ")", "HOST:PORT"},
        {"detach", 0, 0, G_OPTION_ARG_NONE, &detach, "Return once sandboxes can be created"},
        G_OPTION_ENTRY_NULL,
    };
    if (!command_parse(invocation, options, error))
        return EXIT_FAILURE;
    g_autoptr(Installation) installation = machine_start(command_dir(invocation), listen, error);
    if (!installation)
        return EXIT_FAILURE;
    if (!detach)
        return stay_in_foreground(installation, error) ? EXIT_SUCCESS : EXIT_FAILURE;
    announce(installation);
    return EXIT_SUCCESS;
}
