#include "control/build/job.h"

#include <stdio.h>

#include "base/error.h"
#include "control/build/builtin.h"
#include "control/build/plan.h"
#include "control/build/provision.h"
#include "control/build/step.h"
#include "control/build/uploads.h"
#include "control/builder.h"
#include "control/control.h"

#define ROOM_WAIT_US (10 * G_TIME_SPAN_MINUTE)
#define ROOM_RETRY_US G_TIME_SPAN_SECOND

/* The names by which E2B's clients know what comes before and after the steps. */
#define FIRST_STEP "base"
#define LAST_STEP "finalize"

typedef struct {
    Job *job;
    const Recipe *recipe;
    Journal *journal;

    /* Where it starts: a version, an image, or for "scratch" neither. */
    Version *from;
    Upload *archive;
    Image *image;

    Resources resources;
    Scope scope;
    Plan plan;
    Builder *builder;
    bool used; /* the builder has done a stage since it booted */
} Progress;

static void progress_clear(Progress *progress)
{
    g_clear_pointer(&progress->builder, builder_free);
    plan_clear(&progress->plan);
    scope_clear(&progress->scope);
    g_clear_pointer(&progress->image, image_free);
    g_clear_pointer(&progress->archive, upload_free);
    g_clear_pointer(&progress->from, version_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Progress, progress_clear)

char *job_abort(Job *job)
{
    LOCK_MUTEX(&job->mutex);
    job->aborted = true;
    return *job->builder ? g_strdup(job->builder) : NULL;
}

static bool check_wanted(Progress *progress, GError **error)
{
    Job *job = progress->job;
    LOCK_MUTEX(&job->mutex);
    g_strlcpy(job->builder, progress->builder ? progress->builder->id : "", sizeof job->builder);
    return !job->aborted || fail(error, STATUS_CANCELLED, "the build was stopped");
}

static void enter_step(Progress *progress, const char *name)
{
    g_strlcpy(progress->journal->step, name, sizeof progress->journal->step);
}

static void choose_resources(Progress *progress, Resources inherited)
{
    const Build *build = progress->job->build;
    Resources wish = build->resources;
    uint32_t disk_mib = wish.disk_mib ? wish.disk_mib : inherited.disk_mib;
    progress->resources = (Resources){
        wish.cpus ? wish.cpus : inherited.cpus,
        wish.memory_mib ? wish.memory_mib : inherited.memory_mib,
        /* A disk is sparse, so room that is promised from the start costs nothing. */
        disk_mib + build->free_disk_mib,
    };
}

static bool open_template(Progress *progress, GError **error)
{
    const Recipe *recipe = progress->recipe;
    const char *tenant = progress->job->build->tenant;
    if (!builtin_await(tenant, recipe->template, G_TIME_SPAN_HOUR, &progress->job->aborted, error))
        return false;
    const Version *from = progress->from = templates_resolve(tenant, recipe->template, NULL, error);
    if (!from)
        return false;
    journal_say(progress->journal, LEVEL_INFO, "FROM TEMPLATE %s", recipe->template);
    const VersionDefaults *defaults = &from->defaults;
    scope_init(&progress->scope, recipe->escape,
               g_str_equal(defaults->user, DEFAULT_USER) ? "" : defaults->user, defaults->directory,
               defaults->environment);
    choose_resources(progress, from->resources);
    if (progress->resources.disk_mib < from->resources.disk_mib)
        return fail(error, STATUS_INVALID, "a disk cannot shrink, and that of %s has %u MiB",
                    recipe->template, from->resources.disk_mib);
    plan_make(&progress->plan, recipe, from->id, progress->resources);
    return true;
}

static bool open_image(Progress *progress, GError **error)
{
    static const ImageConfig scratch = {"scratch", .user = "", .directory = ""};
    const Recipe *recipe = progress->recipe;
    const char *name = recipe->archive ? "the uploaded image" : recipe->image;
    journal_say(progress->journal, LEVEL_INFO, "FROM %s", name);
    bool empty = g_str_equal(name, scratch.digest);
    if (recipe->archive) {
        progress->archive = upload_open(progress->job->build->tenant, recipe->archive, error);
        if (progress->archive)
            progress->image =
                image_open_archive(upload_source(progress->archive), recipe->image, error);
    } else if (!empty) {
        progress->image = image_open_registry(name, recipe->login.user ? &recipe->login : NULL,
                                              &progress->job->aborted, error);
    }
    if (!progress->image && !empty)
        return fail_context(error, "FROM %s", name);

    const ImageConfig *config = empty ? &scratch : image_config(progress->image);
    if (text_list_count(config->environment) > SCOPE_MAX_VARIABLES)
        return fail(error, STATUS_TOO_LARGE, "FROM %s: it has more than %d variables", name,
                    SCOPE_MAX_VARIABLES);
    const Config *base = control.config;
    scope_init(&progress->scope, recipe->escape, config->user, config->directory,
               config->environment);
    choose_resources(progress, (Resources){base->cpus, base->memory_mib, base->disk_mib});
    recipe_use_entrypoint(progress->job->recipe, config->entrypoint);
    plan_make(&progress->plan, recipe, config->digest, progress->resources);
    return true;
}

static bool start_builder(Progress *progress, GError **error)
{
    auto_buffer Buffer layers = {0};
    BuilderWish wish = {progress->job->build->tenant, progress->resources, progress->from,
                        plan_layers(&progress->plan, &layers)};
    int64_t deadline = g_get_monotonic_time() + ROOM_WAIT_US;
    for (bool first = true; check_wanted(progress, error); first = false) {
        g_autoptr(GError) problem = NULL;
        progress->builder = builder_start(&wish, &problem);
        if (progress->builder)
            return check_wanted(progress, error);
        if (error_status(problem) != STATUS_EXHAUSTED || g_get_monotonic_time() > deadline)
            return fail(error, error_status(problem), "cannot start a sandbox for the build: %s",
                        problem->message);
        if (first)
            journal_say(progress->journal, LEVEL_WARNING, "Waiting for room: %s", problem->message);
        g_usleep(ROOM_RETRY_US);
    }
    return false;
}

static Site site_of(Progress *progress)
{
    return (Site){progress->job->build->tenant, progress->builder->id, &progress->scope,
                  progress->journal};
}

static bool reboot_if_used(Progress *progress, GError **error)
{
    bool used = progress->used;
    progress->used = false;
    return !used || builder_reboot(progress->builder, error);
}

static void on_image_progress(const char *line, void *journal)
{
    journal_say(journal, LEVEL_INFO, "%s", line);
}

static bool execute_stage(Progress *progress, const Stage *stage, GError **error)
{
    Site site = site_of(progress);
    const char *directory = progress->scope.directory;
    progress->used = true;
    switch (stage->kind) {
    case STAGE_IMAGE:
        /* What a boot sets up in the file system, the layers may have replaced. */
        return (!progress->image || image_apply(progress->image, site.sandbox, on_image_progress,
                                                site.journal, error)) &&
               (!*directory || provision_folder(site.sandbox, directory, "root", error)) &&
               reboot_if_used(progress, error);
    case STAGE_SYSTEM:
        return provision_system(site.sandbox, site.scope, progress->recipe->bare, site.journal,
                                error);
    case STAGE_ACCOUNT:
        return provision_account(site.sandbox, DEFAULT_USER, error);
    default:
        return step_execute(&site, stage->step, error);
    }
}

/* Also moves the log on to the stage. */
static char *title_stage(Progress *progress, const Stage *stage)
{
    static const char *const titles[] = {
        [STAGE_IMAGE] = "Unpacking the image",
        [STAGE_SYSTEM] = "Adding the tools that E2B's clients assume",
        [STAGE_ACCOUNT] = "Adding the account `" DEFAULT_USER "`",
    };
    if (!stage->step)
        return g_strdup(titles[stage->kind]);
    size_t number = (size_t)(stage->step - progress->recipe->steps) + 1;
    snprintf(progress->journal->step, sizeof progress->journal->step, "%zu", number);
    g_autofree char *description = step_describe(stage->step);
    return g_strdup_printf("[%zu/%zu] %s", number, progress->recipe->step_count, description);
}

/* The first `cached` only have their say in the log and the scope. */
static bool pass_stages(Progress *progress, unsigned cached, GError **error)
{
    for (unsigned i = 0; i < progress->plan.stages->len; i++) {
        const Stage *stage = &g_array_index(progress->plan.stages, Stage, i);
        g_autofree char *title = title_stage(progress, stage);
        journal_say(progress->journal, LEVEL_INFO, "%s%s", i < cached ? "CACHED " : "", title);
        if (stage->step && !scope_apply(&progress->scope, stage->step, error))
            return fail_context(error, "%s", title);
        if (i < cached || !stage->changes_disk)
            continue;
        if (!check_wanted(progress, error) || !execute_stage(progress, stage, error))
            return fail_context(error, "%s", title);
        g_autoptr(GError) problem = NULL;
        if (!builder_save_layer(progress->builder, stage->key, &problem))
            journal_say(progress->journal, LEVEL_WARNING, "It is not cached: %s", problem->message);
    }
    return true;
}

/* An encoded GuestStart, or nothing. */
static Bytes encode_command(const Scope *scope, const char **words, Buffer *buffer)
{
    if (!words || !*words)
        return NO_BYTES;
    g_auto(RequestMemory) memory = {0};
    GuestStart request = scope_request(scope, words, false, &memory);
    return message_encode(&guest_start_schema, &request, buffer);
}

static const GuestStart *decode_command(Bytes encoded, GuestStart *request)
{
    return encoded.size > 0 && message_decode(&guest_start_schema, encoded, request) ? request
                                                                                     : NULL;
}

static bool publish(Progress *progress, const Release *release, GError **error)
{
    const Recipe *recipe = progress->recipe;
    const Scope *scope = &progress->scope;
    auto_buffer Buffer environment = {0}, start = {0}, ready = {0};
    VersionDefaults defaults = {
        .user = *scope->user ? scope->user : DEFAULT_USER,
        .directory = scope->directory,
        .environment = scope_environment(scope, false, &environment),
        .start = encode_command(scope, recipe->start, &start),
        .ready = encode_command(scope, recipe->ready, &ready),
    };
    if (progress->from && !recipe->start) {
        defaults.start = progress->from->defaults.start;
        defaults.ready = recipe->ready ? defaults.ready : progress->from->defaults.ready;
    }

    /* After a boot the result is the same as from the cache: no step has left a process behind. */
    enter_step(progress, LAST_STEP);
    Site site = site_of(progress);
    if (!reboot_if_used(progress, error) ||
        !provision_check_user(site.sandbox, defaults.user, error) ||
        !step_start_services(&site, decode_command(defaults.start, &(GuestStart){0}),
                             decode_command(defaults.ready, &(GuestStart){0}), error))
        return false;
    journal_say(progress->journal, LEVEL_INFO, "Saving the template");
    return builder_publish(progress->builder, progress->plan.key, &defaults, release, error);
}

bool job_run(Job *job, GError **error)
{
    g_auto(Progress) progress = {job, job->recipe, &job->journal};
    enter_step(&progress, FIRST_STEP);
    if (!check_wanted(&progress, error) ||
        !(job->recipe->template ? open_template : open_image)(&progress, error))
        return false;

    const Build *build = job->build;
    const Plan *plan = &progress.plan;
    Release release = {build->template, build->id, build->tags, &BUILD_SUCCEED(build->id)};
    g_autoptr(Version) same =
        plan->forced ? NULL : templates_find_version(build->tenant, plan->key, NULL);
    if (same)
        return pass_stages(&progress, plan->stages->len, error) &&
               templates_release(&release, same->id, error);
    return start_builder(&progress, error) &&
           pass_stages(&progress, plan_stages_behind(plan, progress.builder->cached), error) &&
           publish(&progress, &release, error);
}
