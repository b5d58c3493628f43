/*
 * The standard streams may be files, or be shared with other processes, so they cannot be made
 * non-blocking. One thread reads and one writes, and all else happens on the loop. Either may
 * still be blocked at exit, which is why the state is static.
 */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

#include "base/error.h"
#include "base/workers.h"
#include "cli/command.h"
#include "cli/e2b_process.h"
#include "cli/say.h"

/* Short, and extended while the command runs, so that the sandbox goes even if we are killed. */
#define LEASE_S 60
#define RENEWAL_INTERVAL_MS 15000

#define INPUT_CHUNK_SIZE (256 * KIB)
#define MAX_UNWRITTEN MIB

/* As timeout(1) and env(1) have them. */
enum {
    EXIT_TIMED_OUT = 124,
    EXIT_SPACE_FAILED,
    EXIT_NOT_EXECUTABLE,
    EXIT_NOT_FOUND,
    EXIT_BY_SIGNAL,
};

typedef struct {
    int fd, error_number;
    size_t size;
    uint8_t bytes[];
} Output;

static struct {
    char **arguments;
    int timeout_s;
    E2b *client;
    E2bSandbox sandbox;
    E2bProcess *process;
    Timer *renewal, *deadline;
    Workers *reader, *writer;

    uint8_t input[INPUT_CHUNK_SIZE];
    ssize_t input_size; /* or minus errno */
    size_t unwritten;

    bool finished;     /* `status` is decided */
    bool hurried;      /* output no longer holds up the exit */
    bool sandbox_gone; /* or never came */
    int status;
} run;

static void stop_if_done(void)
{
    if (run.sandbox_gone && (run.unwritten == 0 || run.hurried))
        loop_stop();
}

static void on_killed(const json_t *reply, const GError *error, void *data)
{
    if (error && error_status(error) != STATUS_NOT_FOUND)
        say("space: cannot kill the sandbox, which expires by itself: %s", error->message);
    run.sandbox_gone = true;
    stop_if_done();
}

static void finish(int status)
{
    if (run.finished)
        return;
    run.finished = true;
    run.status = status;
    timer_stop(run.renewal);
    timer_stop(run.deadline);
    g_clear_pointer(&run.process, e2b_process_free);
    if (*run.sandbox.id)
        e2b_kill(run.client, &run.sandbox, on_killed, NULL);
}

/* Ends the run with this status, even if the command has ended and only its output is left. */
static void cut_short(int status)
{
    finish(status);
    run.status = status;
    run.hurried = true;
    stop_if_done();
}

static void give_up(const char *what, const char *why)
{
    say("space: %s: %s", what, why);
    cut_short(EXIT_SPACE_FAILED);
}

/* Whether to try again, after waiting if the stream came to us non-blocking. */
static bool may_retry(int fd, short event)
{
    return errno == EINTR || (errno == EAGAIN && poll(&(struct pollfd){fd, event}, 1, -1) != 0);
}

static void write_output(void *data)
{
    Output *output = data;
    for (size_t done = 0; done < output->size && output->error_number == 0;) {
        ssize_t size = write(output->fd, output->bytes + done, output->size - done);
        if (size >= 0)
            done += (size_t)size;
        else if (!may_retry(output->fd, POLLOUT))
            output->error_number = errno;
    }
}

static void on_written(void *data)
{
    g_autofree Output *output = data;
    run.unwritten -= output->size;
    if (run.hurried)
        return;
    if (output->error_number == EPIPE)
        cut_short(EXIT_BY_SIGNAL + SIGPIPE);
    else if (output->error_number != 0)
        give_up("cannot write the output", g_strerror(output->error_number));
    else if (run.process)
        e2b_process_set_reading(run.process, run.unwritten < MAX_UNWRITTEN);
    stop_if_done();
}

static void on_output(int fd, Bytes bytes, void *data)
{
    Output *output = g_malloc(sizeof *output + bytes.size);
    *output = (Output){.fd = fd, .size = bytes.size};
    memcpy(output->bytes, bytes.data, bytes.size);
    run.unwritten += bytes.size;
    workers_run(run.writer, write_output, on_written, output);
    e2b_process_set_reading(run.process, run.unwritten < MAX_UNWRITTEN);
}

static void read_input(void *data)
{
    do
        run.input_size = read(STDIN_FILENO, run.input, sizeof run.input);
    while (run.input_size < 0 && may_retry(STDIN_FILENO, POLLIN));
    /* nohup(1) leaves an input that cannot be read, and means an empty one. */
    if (run.input_size < 0)
        run.input_size = errno == EBADF ? 0 : -errno;
}

static void forward_input(void *data);

static void on_input_sent(const json_t *reply, const GError *error, void *data)
{
    if (run.finished)
        return;
    /* A refusal means that the command has closed its input or ended, which is up to it. */
    if (error && !reply_is_refusal(error))
        give_up("cannot send the input", error->message);
    else if (!error && run.input_size > 0)
        forward_input(NULL);
}

static void on_input_read(void *data)
{
    if (run.finished)
        return;
    if (run.input_size < 0)
        give_up("cannot read the input", g_strerror((int)-run.input_size));
    else
        e2b_process_send(run.process, BYTES(run.input, (size_t)run.input_size), on_input_sent,
                         NULL);
}

static void forward_input(void *data)
{
    workers_run(run.reader, read_input, on_input_read, NULL);
}

static void on_ended(int status, const GError *error, void *data)
{
    if (error) {
        say("space: %s", error->message);
        status = error_status(error) == STATUS_NOT_FOUND   ? EXIT_NOT_FOUND
                 : error_status(error) == STATUS_FORBIDDEN ? EXIT_NOT_EXECUTABLE
                                                           : EXIT_SPACE_FAILED;
    }
    finish(status);
}

/* After a failure, the next attempts still come before the lease ends. */
static void on_renewed(const json_t *reply, const GError *error, void *data)
{
    if (!run.finished)
        timer_start(run.renewal, RENEWAL_INTERVAL_MS);
}

static void renew(void *data)
{
    e2b_set_timeout(run.client, &run.sandbox, LEASE_S, on_renewed, NULL);
}

static void on_deadline(void *data)
{
    say("space: the command did not end within %d s", run.timeout_s);
    finish(EXIT_TIMED_OUT);
}

static void on_created(const json_t *reply, const GError *error, void *data)
{
    static const E2bProcessHandler handler = {forward_input, on_output, on_ended};
    if (error) {
        run.sandbox_gone = true;
        give_up("cannot create a sandbox", error->message);
        return;
    }
    if (run.finished) {
        e2b_kill(run.client, &run.sandbox, on_killed, NULL);
        return;
    }

    timer_start(run.renewal, RENEWAL_INTERVAL_MS);
    if (run.timeout_s > 0)
        timer_start(run.deadline, (uint64_t)run.timeout_s * 1000);
    g_autoptr(GError) problem = NULL;
    run.process = e2b_process_start(run.client, &run.sandbox, (const char *const *)run.arguments,
                                    true, &handler, NULL, &problem);
    if (!run.process)
        give_up("cannot start the command", problem->message);
}

/* A second signal does not wait for the sandbox to be killed. */
static void on_signal(void *number)
{
    if (run.hurried)
        loop_stop();
    cut_short(EXIT_BY_SIGNAL + GPOINTER_TO_INT(number));
}

static bool parse(Invocation *invocation, GError **error)
{
    const GOptionEntry options[] = {
        {"timeout", 0, 0, G_OPTION_ARG_INT, &run.timeout_s,
         "Kill the command after this long (default: 0, never)", "SECONDS"},
        G_OPTION_ENTRY_NULL,
    };
    g_option_context_set_strict_posix(invocation->context, TRUE);
    run.arguments = command_parse_operands(invocation, options, error);
    if (!run.arguments)
        return false;
    if (!*run.arguments)
        return fail(error, STATUS_INVALID, "name a command, as in `space run -- uname -a`");
    if (run.timeout_s < 0)
        return fail(error, STATUS_INVALID, "--timeout cannot be negative");
    return true;
}

int command_run(Invocation *invocation, GError **error)
{
    if (!parse(invocation, error))
        return EXIT_SPACE_FAILED;
    g_autoptr(Access) access = command_access(invocation, error);
    if (!access)
        return EXIT_SPACE_FAILED;

    run.client = e2b_new(access);
    run.renewal = timer_new(renew, NULL);
    run.deadline = timer_new(on_deadline, NULL);
    run.reader = workers_new(1);
    run.writer = workers_new(1);
    loop_on_signal(SIGINT, on_signal, GINT_TO_POINTER(SIGINT));
    loop_on_signal(SIGTERM, on_signal, GINT_TO_POINTER(SIGTERM));
    e2b_create(run.client, LEASE_S, &run.sandbox, on_created, NULL);
    loop_run();
    e2b_free(run.client);
    return run.status;
}
