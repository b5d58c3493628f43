#include "node/qmp.h"

#include <errno.h>
#include <jansson.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"

#define MAX_LINE_SIZE (64 * KIB)
/* A stop waits for the disk. */
#define TIMEOUT_SECONDS 60

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

void qmp_init(Qmp *qmp, const char *socket)
{
    *qmp = (Qmp){.socket = g_strdup(socket), .fd = -1, .input = g_string_new(NULL)};
}

void qmp_clear(Qmp *qmp)
{
    fd_clear(&qmp->fd);
    g_string_free(qmp->input, TRUE);
    g_free(qmp->socket);
}

static bool read_more(Qmp *qmp, GError **error)
{
    char piece[4 * KIB];
    if (qmp->input->len > MAX_LINE_SIZE)
        return fail(error, STATUS_INTERNAL, "its answer is too long");
    ssize_t size = TEMP_FAILURE_RETRY(read(qmp->fd, piece, sizeof piece));
    if (size < 0 && errno == EAGAIN)
        return fail(error, STATUS_TIMEOUT, "it does not answer");
    qmp->hung_up = size <= 0;
    if (qmp->hung_up)
        return fail(error, STATUS_INTERNAL, "it has ended; the log has its last output");
    g_string_append_len(qmp->input, piece, size);
    return true;
}

/* Reads until a command's answer, or with `migration` until that is complete. */
static bool read_answer(Qmp *qmp, bool migration, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + TIMEOUT_SECONDS * G_TIME_SPAN_SECOND;
    while (g_get_monotonic_time() < deadline) {
        if (migration && qmp->migrated)
            return true;
        const char *end = memchr(qmp->input->str, '\n', qmp->input->len);
        if (!end) {
            if (!read_more(qmp, error))
                return false;
            continue;
        }
        size_t size = (size_t)(end - qmp->input->str) + 1;
        g_autoptr(json_t) line = json_loadb(qmp->input->str, size, 0, NULL);
        g_string_erase(qmp->input, 0, (gssize)size);

        const char *reason, *event, *status;
        if (json_unpack(line, "{s:s, s:{s:s}}", "event", &event, "data", "status", &status) == 0)
            qmp->migrated = g_str_equal(event, "MIGRATION") && g_str_equal(status, "completed");
        if (json_object_get(line, "return"))
            return true;
        if (json_unpack(line, "{s:{s:s}}", "error", "desc", &reason) == 0)
            return fail(error, STATUS_INTERNAL, "%s", reason);
    }
    return fail(error, STATUS_TIMEOUT, "it does not answer");
}

static bool exchange(Qmp *qmp, const char *command, const char *arguments, int fd, GError **error)
{
    g_autofree char *line = g_strdup_printf("{\"execute\":\"%s\",\"arguments\":%s}", command,
                                            arguments ? arguments : "{}");
    FdList fds = {{fd}, fd >= 0};
    return fd_send_message(qmp->fd, bytes_of_text(line), &fds, error) &&
           read_answer(qmp, false, error);
}

static bool connect_monitor(Qmp *qmp, GError **error)
{
    struct timeval timeout = {.tv_sec = TIMEOUT_SECONDS};
    qmp->fd = fd_connect_unix(qmp->socket, error);
    if (qmp->fd < 0)
        return false;
    setsockopt(qmp->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(qmp->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    return exchange(qmp, "qmp_capabilities", NULL, -1, error);
}

bool qmp_execute(Qmp *qmp, const char *command, const char *arguments, int fd, GError **error)
{
    if ((qmp->fd >= 0 || connect_monitor(qmp, error)) &&
        exchange(qmp, command, arguments, fd, error))
        return true;

    /* A late answer must not be taken for that of the next command. */
    fd_clear(&qmp->fd);
    g_string_truncate(qmp->input, 0);
    return fail_context(error, "QEMU: %s", command);
}

bool qmp_await_migration(Qmp *qmp, GError **error)
{
    return read_answer(qmp, true, error) || fail_context(error, "QEMU: loading the guest");
}
