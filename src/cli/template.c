#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "cli/command.h"
#include "cli/template/order.h"
#include "cli/template/session.h"

#define INTERPRETER_TEMPLATE "code-interpreter-v1"
#define USAGE "usage: space template build NAME[:TAG] [FOLDER] | list | delete NAME"

/* The server has its recipe. */
static bool build_interpreter(E2b *client, GError **error)
{
    g_autoptr(json_t) started =
        session_call(client, "POST", "/space/v1/interpreter/builds", NULL, error);
    const char *id = started ? reply_text(started, "templateID") : NULL;
    return id && session_follow(client, id, reply_text(started, "buildID"), error) && puts(id) >= 0;
}

static bool build(E2b *client, char **operands, const BuildOptions *options, GError **error)
{
    if (g_str_equal(operands[0], INTERPRETER_TEMPLATE) && !operands[1] &&
        !build_options_given(options))
        return build_interpreter(client, error);
    g_auto(Order) order = {0};
    if (!order_make(&order, operands[0], operands[1], options, error))
        return false;
    g_autofree char *id = session_build(client, order.request, order.recipe, order.packs, error);
    if (id)
        puts(id);
    return id != NULL;
}

static long long number(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static bool list(E2b *client, char **operands, const BuildOptions *options, GError **error)
{
    g_autoptr(json_t) templates = session_call(client, "GET", "/templates", NULL, error);
    if (!templates)
        return false;
    printf("%-24s %-22s %4s %10s %10s  %s\n", "NAME", "ID", "CPUS", "MEMORY_MIB", "DISK_MIB",
           "UPDATED");
    for (size_t i = 0; i < json_array_size(templates); i++) {
        const json_t *template = json_array_get(templates, i);
        const char *name = json_string_value(json_array_get(json_object_get(template, "names"), 0));
        printf("%-24s %-22s %4lld %10lld %10lld  %s\n", name ? name : "",
               reply_text(template, "templateID"), number(template, "cpuCount"),
               number(template, "memoryMB"), number(template, "diskSizeMB"),
               reply_text(template, "updatedAt"));
    }
    return true;
}

static bool delete (E2b *client, char **operands, const BuildOptions *options, GError **error)
{
    g_autofree char *name = g_uri_escape_string(operands[0], NULL, FALSE);
    g_autofree char *target = g_strconcat("/templates/", name, NULL);
    g_autoptr(json_t) reply = session_call(client, "DELETE", target, NULL, error);
    return reply != NULL;
}

static const struct {
    const char *name;
    bool (*run)(E2b *client, char **operands, const BuildOptions *options, GError **error);
    unsigned least, most; /* operands */
} actions[] = {{"build", build, 1, 2}, {"list", list, 0, 0}, {"delete", delete, 1, 1}};

/* GLib leaves a "file name" as it is, where it would convert other text from the locale's. */
#define TEXT(name, letter, value, help, hint)                     \
    {                                                             \
        name, letter, 0, G_OPTION_ARG_FILENAME, value, help, hint \
    }
#define TEXTS(name, value, help, hint)                             \
    {                                                              \
        name, 0, 0, G_OPTION_ARG_FILENAME_ARRAY, value, help, hint \
    }

static char **parse(Invocation *invocation, BuildOptions *options, GError **error)
{
    const GOptionEntry entries[] = {
        TEXT("file", 'f', &options->dockerfile, "The Dockerfile (default: FOLDER/Dockerfile)",
             "PATH"),
        TEXTS("build-arg", &options->arguments, "A value for its ARG", "NAME=VALUE"),
        TEXT("target", 0, &options->target, "Its stage to build (default: the last)", "STAGE"),
        TEXT("image", 0, &options->image, "Start from an image of a registry or of --archive",
             "NAME"),
        TEXT("archive", 0, &options->archive, "Start from an OCI layout or `docker save`", "PATH"),
        TEXT("template", 0, &options->template, "Start from another template", "NAME"),
        TEXT("login", 0, &options->login, "The registry's user; the password is standard input",
             "USER"),
        TEXT("start", 0, &options->start, "What runs in each sandbox (default: its CMD)",
             "COMMAND"),
        TEXT("ready", 0, &options->ready, "Succeeds once that is up (default: HEALTHCHECK)",
             "COMMAND"),
        TEXTS("tag", &options->tags, "One more tag for this version", "TAG"),
        {"cpus", 0, 0, G_OPTION_ARG_INT, &options->cpus, "Virtual CPUs", "COUNT"},
        {"memory", 0, 0, G_OPTION_ARG_INT, &options->memory_mib, "Memory", "MIB"},
        {"disk", 0, 0, G_OPTION_ARG_INT, &options->disk_mib, "Disk size", "MIB"},
        {"no-cache", 0, 0, G_OPTION_ARG_NONE, &options->no_cache, "Run every step anew", NULL},
        {"bare", 0, 0, G_OPTION_ARG_NONE, &options->bare, "Add no packages to the image", NULL},
        G_OPTION_ENTRY_NULL,
    };
    return command_parse_operands(invocation, entries, error);
}

int command_template(Invocation *invocation, GError **error)
{
    g_auto(BuildOptions) options = {0};
    char **operands = parse(invocation, &options, error);
    if (!operands)
        return EXIT_FAILURE;
    for (size_t i = 0; *operands && i < G_N_ELEMENTS(actions); i++) {
        unsigned count = g_strv_length(operands + 1);
        if (!g_str_equal(*operands, actions[i].name) || count < actions[i].least ||
            count > actions[i].most)
            continue;
        g_autoptr(Access) access = command_access(invocation, error);
        g_autoptr(E2b) client = access ? e2b_new(access) : NULL;
        return client && actions[i].run(client, operands + 1, &options, error) ? EXIT_SUCCESS
                                                                               : EXIT_FAILURE;
    }
    fail(error, STATUS_INVALID, USAGE);
    return EXIT_FAILURE;
}
