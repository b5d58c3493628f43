#include "control/build/builtin.h"

#include "base/error.h"
#include "control/build/engine.h"
#include "control/build/interpreter_files.h"
#include "control/control.h"

#define FOLDER "/opt/code-interpreter/"
#define RESOURCES ((Resources){.cpus = 2, .memory_mib = 2048})
#define READY_COMMAND                                                         \
    "curl -fsS --noproxy '*' --retry 30 --retry-delay 1 --retry-connrefused " \
    "127.0.0.1:49999/health"

#define POLL_US (200 * G_TIME_SPAN_MILLISECOND)
/* Each holds a worker that other sandboxes need. */
#define MAX_WAITERS 8

typedef struct {
    const char *name, *content;
} File;

static void add_files(json_t *steps, const File *files)
{
    for (const File *file = files; file->name; file++) {
        g_autofree char *path = g_strconcat(FOLDER, file->name, NULL);
        const char *mode = g_str_has_suffix(path, ".sh") ? "0755" : "0644";
        json_array_append_new(steps, json_pack("{s:s, s:[s, s, s, s, s]}", "type", "FILE", "args",
                                               file->name, path, "root", mode, file->content));
    }
}

/* The server comes last, so that a change to it finds the packages in the cache. */
static Recipe *make_recipe(GError **error)
{
    static const File installer[] = {INSTALLER_FILES{0}}, server[] = {SERVER_FILES{0}};
    g_autofree char *index = g_shell_quote(control.config->python_index);
    g_autofree char *install = g_strconcat(FOLDER "install.sh ", index, NULL);

    json_t *steps = json_array();
    add_files(steps, installer);
    json_array_append_new(steps, json_pack("{s:s, s:[s], s:s}", "type", "RUN", "args", install,
                                           "label", "Installing the Python packages"));
    add_files(steps, server);
    g_autoptr(json_t) recipe =
        json_pack("{s:s, s:o, s:s, s:s}", "fromTemplate", BASE_TEMPLATE, "steps", steps, "startCmd",
                  FOLDER "start.sh", "readyCmd", READY_COMMAND);
    return recipe_read(recipe, error);
}

/* Two control planes may each start one. That only costs time. */
Build *builtin_build(GError **error)
{
    LOCK_NAME(INTERPRETER_TEMPLATE "/build");
    Template template;
    if (!templates_ensure(SHARED_TENANT, INTERPRETER_TEMPLATE, &template, error))
        return NULL;
    g_autoptr(Build) latest = builds_get_latest(template.id, NULL);
    if (latest && latest->state == BUILD_RUNNING)
        return g_steal_pointer(&latest);

    Build wish = {.tenant = SHARED_TENANT, .resources = RESOURCES};
    g_strlcpy(wish.template, template.id, sizeof wish.template);
    g_autoptr(Build) build = builds_add(&wish, error);
    Recipe *recipe = build ? make_recipe(error) : NULL;
    return recipe && engine_start(build, recipe, error) ? g_steal_pointer(&build) : NULL;
}

static bool is_missing(const char *tenant, const char *reference)
{
    if (g_ascii_strcasecmp(reference, INTERPRETER_TEMPLATE) != 0 &&
        g_ascii_strcasecmp(reference, INTERPRETER_TEMPLATE ":" DEFAULT_TAG) != 0)
        return false;
    g_autoptr(GError) problem = NULL;
    g_autoptr(Version) version = templates_resolve(tenant, reference, NULL, &problem);
    return !version && error_status(problem) == STATUS_NOT_FOUND;
}

/* A build may fail when nobody waits for it any more, so those who wait for the next are told. */
static bool ask_for_patience(const Build *build, GError **error)
{
    g_autoptr(Build) failed = builds_get_latest_failure(build->template, NULL);
    return fail(error, STATUS_EXHAUSTED,
                INTERPRETER_TEMPLATE
                " is being built for its first use, for %d s so far. "
                "Try again, or follow the build with `space template build " INTERPRETER_TEMPLATE
                "`%s%s",
                (int)((now_ms() - build->created_ms) / 1000),
                failed ? ". The last attempt failed: " : "", failed ? failed->reason : "");
}

static bool await_build(const char *id, int64_t patience_us, const atomic_bool *aborted,
                        GError **error)
{
    for (int64_t deadline = g_get_monotonic_time() + patience_us;; g_usleep(POLL_US)) {
        g_autoptr(Build) build = builds_get(SHARED_TENANT, id, error);
        if (!build || build->state == BUILD_READY)
            return build != NULL;
        if (build->state == BUILD_FAILED)
            return fail(error, STATUS_INTERNAL, "cannot build " INTERPRETER_TEMPLATE ": %s",
                        build->reason);
        if (aborted && *aborted)
            return fail(error, STATUS_CANCELLED, "the build was stopped");
        if (g_get_monotonic_time() >= deadline)
            return ask_for_patience(build, error);
    }
}

bool builtin_await(const char *tenant, const char *reference, int64_t patience_us,
                   const atomic_bool *aborted, GError **error)
{
    static int waiters;
    if (!is_missing(tenant, reference))
        return true;
    g_autoptr(Build) build = builtin_build(error);
    if (!build)
        return false;
    bool crowded = g_atomic_int_add(&waiters, 1) >= MAX_WAITERS;
    bool built = await_build(build->id, crowded ? 0 : patience_us, aborted, error);
    g_atomic_int_add(&waiters, -1);
    return built;
}
