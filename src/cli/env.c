#include <stdio.h>
#include <stdlib.h>

#include "cli/access.h"
#include "cli/command.h"

/* Over HTTP/1.1 each open stream takes a connection, and both SDKs stop at 200 unless told. */
#define CONNECTION_LIMIT "4096"

/* Quotes only where needed, so that the usual output also suits `cut` and env files. */
static void print_export(const char *name, const char *value)
{
    g_autofree char *quoted = g_shell_quote(value);
    printf("export %s=%s\n", name,
           g_regex_match_simple("^[A-Za-z0-9_./:-]+\\z", value, G_REGEX_RAW, 0) ? value : quoted);
}

int command_env(Invocation *invocation, GError **error)
{
    gboolean tls = FALSE;
    const GOptionEntry options[] = {
        {"tls", 0, 0, G_OPTION_ARG_NONE, &tls, "Print https URLs even for a loopback listener"},
        G_OPTION_ENTRY_NULL,
    };
    if (!command_parse(invocation, options, error))
        return EXIT_FAILURE;
    g_autoptr(Access) access = access_from_dir(command_dir(invocation), tls, error);
    if (!access)
        return EXIT_FAILURE;

    print_export("E2B_API_URL", access->api_url);
    print_export("E2B_SANDBOX_URL", access->sandbox_url);
    print_export("E2B_VOLUME_API_URL", access->api_url);
    print_export("E2B_DOMAIN", access->domain);
    print_export("E2B_API_KEY", access->key);
    print_export("E2B_ENVD_RPC_CONNECTIONS", CONNECTION_LIMIT);
    print_export("E2B_MAX_CONNECTIONS", CONNECTION_LIMIT);
    if (access->authority_file) {
        print_export("NODE_EXTRA_CA_CERTS", access->authority_file);
        print_export("SSL_CERT_FILE", access->authority_file);
    }
    return EXIT_SUCCESS;
}
