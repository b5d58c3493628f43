#include "cli/command.h"

#include "base/error.h"
#include "base/layout.h"

char **command_parse_operands(Invocation *invocation, const GOptionEntry *options, GError **error)
{
    const GOptionEntry shared[] = {
        {"dir", 0, 0, G_OPTION_ARG_FILENAME, &invocation->dir,
         "The installation's folder (default: " DEFAULT_DIR ")", "DIR"},
        G_OPTION_ENTRY_NULL,
    };
    g_option_context_add_main_entries(invocation->context, shared, NULL);
    if (options)
        g_option_context_add_main_entries(invocation->context, options, NULL);
    if (!g_option_context_parse_strv(invocation->context, &invocation->words, error))
        return NULL;
    if (invocation->dir && !*invocation->dir) {
        fail(error, STATUS_INVALID, "--dir is empty");
        return NULL;
    }
    char **operands = invocation->words + 1;
    return g_strcmp0(*operands, "--") == 0 ? operands + 1 : operands;
}

bool command_parse(Invocation *invocation, const GOptionEntry *options, GError **error)
{
    char **operands = command_parse_operands(invocation, options, error);
    if (operands && *operands)
        return fail(error, STATUS_INVALID, "unexpected argument \"%s\"; see `%s --help`", *operands,
                    g_get_prgname());
    return operands != NULL;
}

const char *command_dir(const Invocation *invocation)
{
    return invocation->dir ? invocation->dir : DEFAULT_DIR;
}

Access *command_access(const Invocation *invocation, GError **error)
{
    Access *access = invocation->dir ? NULL : access_from_environment();
    return access ? access : access_from_dir(command_dir(invocation), false, error);
}
