#include <stdio.h>
#include <stdlib.h>

#include "base/layout.h"
#include "cli/command.h"
#include "cli/host.h"
#include "cli/image.h"
#include "cli/installation.h"
#include "cli/runtime.h"
#include "cli/say.h"
#include "cli/tool.h"

static void list_entries(const char *image)
{
    g_autofree char *runtime = runtime_entry_name();
    g_autofree char *system = image_system_name();
    printf(CACHE_DIR "/%s\n" CACHE_DIR "/%s\n" CACHE_DIR "/%s\n", runtime, system, image);
}

int command_prepare(Invocation *invocation, GError **error)
{
    gboolean list = FALSE;
    const GOptionEntry options[] = {
        {"list", 0, 0, G_OPTION_ARG_NONE, &list,
         "Print the cache's folders that a host without a network needs"},
        G_OPTION_ENTRY_NULL,
    };
    if (!command_parse(invocation, options, error) || !host_check_root(error) ||
        !tool_check_all(error))
        return EXIT_FAILURE;
    g_autoptr(Config) config = installation_config(command_dir(invocation), error);
    if (!config || !runtime_prepare(error))
        return EXIT_FAILURE;
    g_autofree char *image = image_prepare(config->disk_mib, error);
    if (!image)
        return EXIT_FAILURE;
    say("The runtime and the base image are ready in " CACHE_DIR);
    if (list)
        list_entries(image);
    return EXIT_SUCCESS;
}
