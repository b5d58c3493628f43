#include "cli/tool.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "cli/say.h"

#define TOOL_PATH "/usr/sbin:/usr/bin:/sbin:/bin"
#define UNSHARE "/usr/bin/unshare"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

static const struct {
    const char *path, *package;
} needs[] = {
    {UNSHARE, "util-linux"},
    {"/usr/bin/mmdebstrap", "mmdebstrap"},
    {DEBIAN_KEYRING, "debian-archive-keyring"},
    {"/sbin/mke2fs", "e2fsprogs"},
    {"/sbin/mkfs.btrfs", "btrfs-progs"},
    {SYSTEM_AUTHORITIES, "ca-certificates"},
};

static const char *const inherited_variables[] = {"http_proxy", "https_proxy", "no_proxy"};

bool tool_check_all(GError **error)
{
    g_autoptr(GString) missing = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(needs); i++)
        if (!g_file_test(needs[i].path, G_FILE_TEST_IS_REGULAR))
            g_string_append_printf(missing, " %s", needs[i].package);
    if (missing->len > 0)
        return fail(error, STATUS_NOT_FOUND, "packages are missing; run `apt-get install%s`",
                    missing->str);
    return true;
}

static char **clean_environment(void)
{
    char **environment = g_environ_setenv(NULL, "PATH", TOOL_PATH, TRUE);
    environment = g_environ_setenv(environment, "LC_ALL", "C.UTF-8", TRUE);
    for (size_t i = 0; i < G_N_ELEMENTS(inherited_variables); i++) {
        const char *value = g_getenv(inherited_variables[i]);
        if (value)
            environment = g_environ_setenv(environment, inherited_variables[i], value, TRUE);
    }
    return environment;
}

static void prepare_child(void *data)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGPIPE, SIG_DFL);
    dup2(STDOUT_FILENO, STDERR_FILENO);
}

/* mmdebstrap announces each of its stages as "I: doing something...". */
static void relay_output(int fd, FILE *log)
{
    g_autoptr(FILE) output = fdopen(fd, "r");
    for (char line[1024]; output && fgets(line, sizeof line, output);) {
        fputs(line, log);
        fflush(log);
        if (g_regex_match_simple("^I: [a-z]+ing .*\\.\\.\\.$", line, G_REGEX_RAW, 0))
            say("  %s", g_strchomp(line + strlen("I: ")));
    }
}

bool tool_run(const char *const *arguments, const char *folder, const char *log, GError **error)
{
    g_autoptr(FILE) file = fopen(log, "ae");
    if (!file)
        return fail_errno(error, "cannot open %s", log);
    long start = ftell(file);

    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    g_strv_builder_add_many(builder, UNSHARE, "--pid", "--mount-proc", "--kill-child", "--", NULL);
    g_strv_builder_addv(builder, (const char **)arguments);
    g_auto(GStrv) command = g_strv_builder_end(builder);
    g_auto(GStrv) environment = clean_environment();

    GPid pid;
    int output, status;
    if (!g_spawn_async_with_pipes(folder, command, environment, G_SPAWN_DO_NOT_REAP_CHILD,
                                  prepare_child, NULL, &pid, NULL, &output, NULL, error))
        return false;
    relay_output(output, file);
    if (TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno(error, "cannot wait for %s", arguments[0]);
    if (status != 0) {
        g_autofree char *tail = say_log_tail(log, start);
        return fail(error, STATUS_INTERNAL, "%s failed; its whole output is in %s%s", arguments[0],
                    log, tail);
    }
    return true;
}
