#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cli/admin.h"
#include "cli/command.h"
#include "cli/host.h"

int command_key(Invocation *invocation, GError **error)
{
    g_autofree char *tenant = NULL;
    const GOptionEntry options[] = {
        {"tenant", 0, 0, G_OPTION_ARG_FILENAME, &tenant, "Whose sandboxes the key reaches", "NAME"},
        G_OPTION_ENTRY_NULL,
    };
    char **operands = command_parse_operands(invocation, options, error);
    if (!operands)
        return EXIT_FAILURE;
    if (g_strcmp0(operands[0], "create") != 0 || operands[1] || !tenant) {
        fail(error, STATUS_INVALID, "usage: space key create [--dir DIR] --tenant NAME");
        return EXIT_FAILURE;
    }
    if (!host_check_root(error))
        return EXIT_FAILURE;

    g_autoptr(Installation) installation = installation_open(command_dir(invocation), error);
    g_autofree char *key = installation ? admin_create_key(installation, tenant, error) : NULL;
    if (!key)
        return EXIT_FAILURE;
    puts(key);
    return EXIT_SUCCESS;
}
