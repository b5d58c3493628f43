#include "bench/monitor.h"

#include <poll.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "bench/pace.h"
#include "cli/reply.h"

#define MAX_LINE_SIZE (64 * KIB)
/* QEMU's default of 128 MiB a second would flatter Space. */
#define UNLIMITED_BANDWIDTH ((json_int_t)1 << 40)

struct Monitor {
    int fd;
    Buffer input;
    bool greeted;
    json_int_t fdset; /* of the file to migrate to */
    bool migrated;
};

Monitor *monitor_new(int fd)
{
    Monitor *monitor = g_new(Monitor, 1);
    *monitor = (Monitor){fd};
    return monitor;
}

void monitor_free(Monitor *monitor)
{
    fd_clear(&monitor->fd);
    buffer_clear(&monitor->input);
    g_free(monitor);
}

static bool read_line(Monitor *monitor, double deadline, Bytes *line, GError **error)
{
    for (;;) {
        *line = buffer_bytes(&monitor->input);
        const uint8_t *end = memchr(line->data, '\n', line->size);
        if (end) {
            line->size = (size_t)(end - line->data) + 1;
            return true;
        }
        if (!pace_poll(monitor->fd, POLLIN, deadline, error))
            return false;
        size_t room = MAX_LINE_SIZE - line->size;
        ssize_t size = read(monitor->fd, buffer_reserve(&monitor->input, room), room);
        if (size <= 0)
            return fail(error, STATUS_DISCONNECTED, "QEMU's monitor has ended");
        buffer_commit(&monitor->input, (size_t)size);
    }
}

/* Takes one message. If that is an answer, sets `*answer`. */
static bool receive(Monitor *monitor, double deadline, json_t **answer, GError **error)
{
    Bytes line;
    if (!read_line(monitor, deadline, &line, error))
        return false;
    g_autoptr(json_t) message = json_loadb((const char *)line.data, line.size, 0, NULL);
    buffer_consume(&monitor->input, line.size);

    const json_t *refusal = json_object_get(message, "error");
    if (refusal)
        return fail(error, STATUS_INTERNAL, "%s", reply_text(refusal, "desc"));
    if (g_str_equal(reply_text(message, "event"), "MIGRATION")) {
        const char *status = reply_text(json_object_get(message, "data"), "status");
        if (g_str_equal(status, "failed"))
            return fail(error, STATUS_INTERNAL, "the migration failed");
        monitor->migrated = g_str_equal(status, "completed");
    }
    if (answer)
        *answer = json_incref(json_object_get(message, "return"));
    return true;
}

/* Takes `arguments`, which may be NULL, as may `fds`. */
static json_t *ask(Monitor *monitor, const char *command, json_t *arguments, const FdList *fds,
                   GError **error)
{
    g_autoptr(json_t) request =
        json_pack("{s:s, s:o*}", "execute", command, "arguments", arguments);
    g_autofree char *text = json_dumps(request, JSON_COMPACT);
    double deadline = pace_now() + STEP_TIMEOUT_MS;
    json_t *answer = NULL;
    bool alive = fd_send_message(monitor->fd, bytes_of_text(text), fds, error);
    while (alive && !answer)
        alive = receive(monitor, deadline, &answer, error);
    if (!answer)
        fail_context(error, "QEMU: %s", command);
    return answer;
}

static bool tell(Monitor *monitor, const char *command, json_t *arguments, GError **error)
{
    g_autoptr(json_t) answer = ask(monitor, command, arguments, NULL, error);
    return answer != NULL;
}

static bool greet(Monitor *monitor, GError **error)
{
    monitor->greeted = tell(monitor, "qmp_capabilities", NULL, error) &&
                       tell(monitor, "migrate-set-parameters",
                            json_pack("{s:I}", "max-bandwidth", UNLIMITED_BANDWIDTH), error);
    return monitor->greeted;
}

bool monitor_prepare(Monitor *monitor, int file, GError **error)
{
    if (!monitor->greeted && !greet(monitor, error))
        return false;
    g_autoptr(json_t) answer = ask(monitor, "add-fd", NULL, &(FdList){{file}, 1}, error);
    monitor->fdset = json_integer_value(json_object_get(answer, "fdset-id"));
    monitor->migrated = false;
    return answer != NULL;
}

/* QEMU announces the end a moment before it would let the guest continue. */
static bool await_migration(Monitor *monitor, GError **error)
{
    double deadline = pace_now() + STEP_TIMEOUT_MS;
    while (!monitor->migrated)
        if (!receive(monitor, deadline, NULL, error))
            return false;
    while (pace_now() < deadline) {
        g_autoptr(json_t) state = ask(monitor, "query-status", NULL, NULL, error);
        if (!g_str_equal(reply_text(state, "status"), "finish-migrate"))
            return state != NULL;
    }
    return fail(error, STATUS_TIMEOUT, "the migration does not finish");
}

bool monitor_freeze(Monitor *monitor, GError **error)
{
    g_autofree char *uri = g_strdup_printf("file:/dev/fdset/%lld", monitor->fdset);
    return tell(monitor, "stop", NULL, error) &&
           tell(monitor, "migrate", json_pack("{s:s}", "uri", uri), error) &&
           await_migration(monitor, error) && tell(monitor, "cont", NULL, error);
}
