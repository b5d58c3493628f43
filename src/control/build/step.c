#include "control/build/step.h"

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"
#include "control/build/command.h"
#include "control/build/provision.h"
#include "control/build/uploads.h"
#include "control/image/unpack.h"

#define READY_MINUTES 10
#define FOLLOW_US (50 * G_TIME_SPAN_MILLISECOND)
#define READY_PAUSE_US (200 * G_TIME_SPAN_MILLISECOND)
/* For a start command that has no ready command. */
#define HEAD_START_US G_TIME_SPAN_SECOND

enum {
    COPY_SOURCE,
    COPY_DESTINATION,
    COPY_OWNER,
    COPY_MODE,
    FILE_CONTENT,
};

static bool run(const Site *site, const Step *step, GError **error)
{
    const char *command = *step->arguments, *user = step_argument(step, 1);
    bool shell = step->kind == STEP_RUN;
    g_auto(RequestMemory) memory = {0};
    GuestStart request =
        scope_request(site->scope, shell ? LOGIN_SHELL(command) : step->arguments, true, &memory);
    if (shell && *user)
        request.user = user;

    g_autoptr(GError) problem = NULL;
    if (command_run(site->sandbox, &request, site->journal, &problem))
        return true;
    /* E2B's clients know this failure by its words. */
    if (shell && error_status(problem) == STATUS_UNKNOWN_USER)
        return fail(error, STATUS_INVALID,
                    "failed to run command '%.200s': command failed: unauthenticated: "
                    "invalid username: '%s'",
                    command, request.user);
    return fail(error, error_status(problem), "%s", problem->message);
}

static bool copy_from(const Site *site, const Step *step, Source tar, GError **error)
{
    const Scope *scope = site->scope;
    g_autofree char *destination = scope_locate(scope, step->arguments[COPY_DESTINATION], error);
    g_autofree char *owner =
        destination ? scope_expand(scope, step_argument(step, COPY_OWNER), error) : NULL;
    g_autofree char *mode =
        owner ? scope_expand(scope, step_argument(step, COPY_MODE), error) : NULL;
    guint64 bits = 0;
    if (!mode)
        return false;
    if (*mode && !g_ascii_string_to_unsigned(mode, 8, 0, 07777, &bits, NULL))
        return fail(error, STATUS_INVALID, "the mode \"%s\" is no octal number up to 7777", mode);

    UnpackCopy copy = {
        .source = step->arguments[COPY_SOURCE],
        .destination = destination,
        .user = "root",
        .owner = *owner || scope->escape ? owner : scope_user(scope),
        .set_mode = *mode != '\0',
        .mode = (uint32_t)bits,
    };
    return unpack_copy(site->sandbox, tar, &copy, error);
}

static bool copy_upload(const Site *site, const Step *step, GError **error)
{
    g_autoptr(Upload) upload = upload_open(site->tenant, step->files_hash, error);
    return upload && copy_from(site, step, upload_source(upload), error);
}

static la_ssize_t append_to_buffer(struct archive *tar, void *buffer, const void *data, size_t size)
{
    buffer_append(buffer, BYTES(data, size));
    return (la_ssize_t)size;
}

static bool copy_content(const Site *site, const Step *step, GError **error)
{
    Bytes content = bytes_of_text(step->arguments[FILE_CONTENT]);
    struct archive_entry *entry = archive_entry_new();
    archive_entry_copy_pathname(entry, step->arguments[COPY_SOURCE]);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, (la_int64_t)content.size);
    archive_entry_set_mtime(entry, time(NULL), 0);

    auto_buffer Buffer packed = {0};
    struct archive *tar = archive_write_new();
    archive_write_set_format_gnutar(tar);
    archive_write_open(tar, &packed, NULL, append_to_buffer, NULL);
    archive_write_header(tar, entry);
    archive_write_data(tar, content.data, content.size);
    archive_write_free(tar);
    archive_entry_free(entry);
    Bytes bytes = buffer_bytes(&packed);
    return copy_from(site, step, source_of_bytes(&bytes), error);
}

static bool make_folder(const Site *site, const Step *step, GError **error)
{
    return provision_folder(site->sandbox, site->scope->directory, scope_user(site->scope), error);
}

static bool make_account(const Site *site, const Step *step, GError **error)
{
    return provision_account(site->sandbox, scope_user(site->scope), error);
}

bool step_execute(const Site *site, const Step *step, GError **error)
{
    static bool (*const executors[])(const Site *, const Step *, GError **) = {
        [STEP_RUN] = run,
        [STEP_EXEC] = run,
        [STEP_COPY] = copy_upload,
        [STEP_FILE] = copy_content,
        [STEP_WORKDIR] = make_folder,
        [STEP_USER] = make_account,
    };
    return executors[step->kind](site, step, error);
}

/* Takes the start command's output for this long. It may end, but not fail. */
static bool follow_service(Command *service, int64_t span_us, GError **error)
{
    if (service && !command_follow(service, span_us))
        return true;
    if (service && !command_result(service, error))
        return fail_context(error, "the start command");
    g_usleep((gulong)span_us);
    return true;
}

static bool await_ready(const Site *site, Command *service, GuestStart ready, GError **error)
{
    int64_t deadline = g_get_monotonic_time() + READY_MINUTES * G_TIME_SPAN_MINUTE;
    for (;;) {
        ready.deadline_ms = (uint64_t)MAX(deadline - g_get_monotonic_time(), 1000) / 1000;
        g_autoptr(Command) check = command_start(site->sandbox, &ready, NULL);
        while (!command_follow(check, FOLLOW_US))
            if (!follow_service(service, FOLLOW_US, error))
                return false;

        g_autoptr(GError) problem = NULL;
        bool passed = command_result(check, &problem);
        if (!follow_service(service, passed ? FOLLOW_US : READY_PAUSE_US, error))
            return false;
        if (passed)
            return true;
        if (g_get_monotonic_time() >= deadline)
            return fail(error, STATUS_TIMEOUT,
                        "the ready command did not succeed in %d minutes: %s", READY_MINUTES,
                        problem->message);
        if (error_status(problem) != STATUS_CONFLICT)
            return fail(error, error_status(problem), "the ready command: %s", problem->message);
    }
}

bool step_start_services(const Site *site, const GuestStart *start, const GuestStart *ready,
                         GError **error)
{
    if (start)
        journal_say(site->journal, LEVEL_INFO, "Running the start command");
    g_autoptr(Command) service = start ? command_start(site->sandbox, start, site->journal) : NULL;
    if (!ready)
        return !service || follow_service(service, HEAD_START_US, error);
    journal_say(site->journal, LEVEL_INFO, "Waiting for the ready command to succeed");
    return await_ready(site, service, *ready, error);
}
