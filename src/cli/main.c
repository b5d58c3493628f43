#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/loop.h"
#include "cli/cache.h"
#include "cli/command.h"
#include "cli/say.h"

typedef struct {
    const char *name;
    Command *run;
    const char *operands, *summary, *details;
} Subcommand;

static const Subcommand subcommands[] = {
    {"up", command_up, NULL, "Start Space on this machine",
     "The first start builds the runtime and the base template from Debian's packages.\n"
     "Settings are in DIR/" CONFIG_FILE ". Without --detach, it follows the log until Ctrl-C,\n"
     "which does what `space down` does."},
    {"down", command_down, NULL, "Save all sandboxes and stop",
     "The next `space up` resumes each sandbox with its processes. " CACHE_DIR " always stays."},
    {"env", command_env, NULL, "Print the variables that point E2B's SDKs at Space",
     "Use it as: eval \"$(sudo space env)\""},
    {"run", command_run, "-- COMMAND [ARGUMENT...]", "Run one command in a fresh sandbox",
     "Passes on the command's input, output and exit status, then kills the sandbox.\n"
     "Without --dir, it uses the variables of `space env` if they are set, and needs no root.\n"
     "Its own exit statuses: 124 timed out, 125 Space failed, 126 not executable, 127 not found."},
    {"template", command_template, "build NAME[:TAG] [FOLDER] | list | delete NAME",
     "Build, list and delete templates",
     "A build takes the Dockerfile in FOLDER, or --image, --archive or --template. With both,\n"
     "the option takes the place of FROM. It shows the log, and prints the template's ID.\n"
     "Without --dir, it uses the variables of `space env` if they are set, and needs no root."},
    {"doctor", command_doctor, NULL, "Show what this machine lacks, and how to mend it",
     "Fails only if Space cannot run."},
    {"bench", command_bench, NULL, "Measure speed and memory against their targets",
     "Each limit comes from a baseline of the same run: runc, gVisor or stock QEMU.\n"
     "Without --dir, it starts a temporary installation and removes it afterwards. With --dir,\n"
     "it uses that running one, whose pool it empties for some rows.\n"
     "Fails if a row cannot be measured, but not if a target is missed."},
    {"key", command_key, "create --tenant NAME", "Print a new API key",
     "A tenant sees only its own sandboxes. Space keeps only a hash of the key."},
    {"prepare", command_prepare, NULL, "Build the runtime and the base image, and start nothing",
     "They are kept in " CACHE_DIR ", after which `space up` needs no network.\n"
     "The disk's size comes from DIR/" CONFIG_FILE ". " MIRROR_VARIABLE
     " names another\nDebian mirror, which must also serve the same URL plus \"-security\"."},
};

static void print_usage(FILE *file)
{
    fputs("Space runs microVM sandboxes behind E2B's API.\n\n"
          "Usage: space COMMAND [OPTION...]\n\n",
          file);
    for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++)
        fprintf(file, "  %-9s %s\n", subcommands[i].name, subcommands[i].summary);
    fputs("\n`space COMMAND --help` tells more, and `space --version` prints the version.\n", file);
}

static int run(const Subcommand *subcommand, char **words, GError **error)
{
    g_autofree char *name = g_strconcat("space ", subcommand->name, NULL);
    g_autofree char *details = g_strconcat(subcommand->details, "\n", NULL);
    g_set_prgname(name);
    g_autoptr(GOptionContext) context = g_option_context_new(subcommand->operands);
    g_option_context_set_summary(context, subcommand->summary);
    g_option_context_set_description(context, details);

    Invocation invocation = {.context = context, .words = g_strdupv(words)};
    int status = subcommand->run(&invocation, error);
    g_strfreev(invocation.words);
    g_free(invocation.dir);
    return status;
}

static int dispatch(char **words, GError **error)
{
    if (!*words) {
        print_usage(stderr);
        return EXIT_FAILURE;
    }
    if (g_strv_contains((const char *[]){"help", "--help", "-h", NULL}, *words)) {
        print_usage(stdout);
        return EXIT_SUCCESS;
    }
    if (g_str_equal(*words, "--version")) {
        puts("space " SPACE_VERSION);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < G_N_ELEMENTS(subcommands); i++)
        if (g_str_equal(*words, subcommands[i].name))
            return run(&subcommands[i], words, error);
    fail(error, STATUS_INVALID, "there is no command \"%s\"; see `space --help`", *words);
    return EXIT_FAILURE;
}

/* Undoes what the caller may have left: closed streams, a strict umask, unwaitable children. */
static void settle_process(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            exit(EXIT_FAILURE);
    umask(022);
    signal(SIGCHLD, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    /* For GLib's help text. Messages stay in English, like our own. */
    setlocale(LC_CTYPE, "");
}

int main(int argc, char **argv)
{
    settle_process();
    loop_init();

    g_autoptr(GError) error = NULL;
    int status = dispatch(argv + 1, &error);
    if (!error && fflush(stdout) != 0) {
        fail_errno(&error, "cannot write the output");
        status = EXIT_FAILURE;
    }
    if (error)
        say("space: %s", error->message);
    return status;
}
