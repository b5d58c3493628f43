#include <stdlib.h>

#include "cli/command.h"
#include "cli/machine.h"

int command_down(Invocation *invocation, GError **error)
{
    gboolean purge = FALSE;
    const GOptionEntry options[] = {
        {"purge", 0, 0, G_OPTION_ARG_NONE, &purge,
         "Save nothing, and remove the folder with its sandboxes, keys and settings"},
        G_OPTION_ENTRY_NULL,
    };
    if (!command_parse(invocation, options, error) ||
        !machine_stop(command_dir(invocation), purge, error))
        return EXIT_FAILURE;
    return EXIT_SUCCESS;
}
