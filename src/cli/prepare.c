#include <stdlib.h>

#include "base/layout.h"
#include "cli/command.h"
#include "cli/host.h"
#include "cli/image.h"
#include "cli/installation.h"
#include "cli/runtime.h"
#include "cli/say.h"
#include "cli/tool.h"

int command_prepare(Invocation *invocation, GError **error)
{
    if (!command_parse(invocation, NULL, error) || !host_check_root(error) ||
        !tool_check_all(error))
        return EXIT_FAILURE;
    g_autoptr(Config) config = installation_config(command_dir(invocation), error);
    if (!config || !runtime_prepare(error))
        return EXIT_FAILURE;
    g_autofree char *image = image_prepare(config->disk_mib, error);
    if (!image)
        return EXIT_FAILURE;
    say("The runtime and the base image are ready in " CACHE_DIR);
    return EXIT_SUCCESS;
}
