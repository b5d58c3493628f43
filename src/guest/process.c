/*
 * A process is in one of three lists: starting, while its job runs; running; and ended, where its
 * last output and its exit wait for a latecomer until newer ones push it out.
 */
#include "guest/process.h"

#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include "guest/input.h"
#include "guest/job.h"
#include "guest/journal.h"
#include "guest/output.h"
#include "guest/spawn.h"
#include "guest/table.h"

#define MAX_ENDED 512
#define MAX_ENDED_BYTES (8 * MIB)

typedef struct {
    Link link;
    pid_t pid;
    char *tag;
    bool terminal, overdue;
    Buffer description; /* a GuestProcess */
    Feed *feed;
    Task wake;
    Input *input;
    Output *output, *error;
    Alarm deadline;
} Process;

typedef struct {
    Link link;
    Job job;
    Call *call;
    const Defaults *defaults;
    Spawned spawned;
    Failure failure;
    bool reaped;
    int wait_status;
} Start;

static List starting, running, ended;
static size_t ended_bytes;
/* Each leads to the latest process that has had the key. */
static Table by_pid, by_tag;
static Poller child_signal;

static uint64_t key_of_tag(const char *tag)
{
    return table_key_of(bytes_of_text(tag));
}

static bool is_running(const Process *process)
{
    return process->link.list == &running;
}

static void disconnect(Process *process)
{
    alarm_stop(&process->deadline);
    input_free(process->input);
    output_release(process->output);
    output_release(process->error);
    process->input = NULL;
    process->output = process->error = NULL;
    buffer_clear(&process->description);
}

static void process_free(Process *process)
{
    if (process->link.list == &ended)
        ended_bytes -= feed_size(process->feed);
    link_remove(&process->link);
    table_remove(&by_pid, (uint64_t)process->pid, process);
    table_remove(&by_tag, key_of_tag(process->tag), process);
    feed_release(process->feed);
    task_cancel(&process->wake);
    free(process->tag);
    free(process);
}

static void finish(Process *process, int wait_status)
{
    GuestExit exit = {0};
    if (WIFSIGNALED(wait_status)) {
        exit.signal = (uint32_t)WTERMSIG(wait_status);
        exit.code = 128 + exit.signal;
        exit.deadline = process->overdue;
    } else {
        exit.code = (uint32_t)WEXITSTATUS(wait_status);
    }
    auto_buffer Buffer reply = {0};
    disconnect(process);
    feed_finish(process->feed, STATUS_OK, message_encode(&guest_exit_schema, &exit, &reply));
    journal_add(GUEST_LOG_INFO, exit.deadline ? "Process timed out" : "Process ended", "pid",
                NUMBER_TEXT((uint64_t)process->pid), exit.signal ? "signal" : "exit_code",
                NUMBER_TEXT(exit.signal ? exit.signal : exit.code), NULL);

    list_append(&ended, &process->link);
    ended_bytes += feed_size(process->feed);
    while (ended.count > MAX_ENDED || (ended.count > 1 && ended_bytes > MAX_ENDED_BYTES))
        process_free(LIST_HEAD_ITEM(&ended, Process, link));
}

static void note_exit(pid_t pid, int wait_status)
{
    Process *process = table_get(&by_pid, (uint64_t)pid);
    if (process && is_running(process)) {
        finish(process, wait_status);
        return;
    }
    /* Jobs begin in order, so any that has made a process is near the front. */
    size_t left = JOB_MAX_RUNNING;
    LIST_EACH (Start, start, &starting, link) {
        if (start->spawned.pid == pid) {
            start->reaped = true;
            start->wait_status = wait_status;
        }
        if (--left == 0)
            break;
    }
}

static void reap(void *unused)
{
    struct signalfd_siginfo information;
    if (read(child_signal.fd, &information, sizeof information) < 0)
        return;
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;)
        note_exit(pid, wait_status);
}

static void resume_output(void *data)
{
    Process *process = data;
    output_resume(process->output);
    output_resume(process->error);
}

static void on_deadline(void *data)
{
    Process *process = data;
    process->overdue = true;
    kill(-process->pid, SIGKILL);
}

static Process *process_new(const Start *start)
{
    const GuestStart *request = &start->call->request.start;
    const Spawned *spawned = &start->spawned;
    Process *process = NEW(Process);
    *process = (Process){.pid = spawned->pid,
                         .tag = text_copy(request->tag),
                         .terminal = spawned->error < 0,
                         .wake = {resume_output, process},
                         .deadline = {on_deadline, process}};
    GuestProcess description = {(uint32_t)process->pid, request->tag, request->arguments,
                                request->environment, request->directory};
    message_encode(&guest_process_schema, &description, &process->description);

    process->feed = feed_new(description.pid, &process->wake);
    process->input = input_new(spawned->input);
    process->output =
        output_new(spawned->output, process->terminal ? TAG_TERMINAL : TAG_STDOUT, process->feed);
    process->error = output_new(spawned->error, TAG_STDERR, process->feed);
    if (request->deadline_ms)
        alarm_start(&process->deadline, request->deadline_ms);

    list_append(&running, &process->link);
    table_set(&by_pid, description.pid, process);
    if (*process->tag)
        table_set(&by_tag, key_of_tag(process->tag), process);
    journal_add(GUEST_LOG_INFO, "Process started", "pid", NUMBER_TEXT(description.pid), "program",
                request->arguments.data, NULL);
    return process;
}

static void start_work(void *data)
{
    Start *start = data;
    spawn(&start->call->request.start, start->defaults, &start->spawned, &start->failure);
}

static void start_done(void *data)
{
    auto_free Start *start = data;
    link_remove(&start->link);
    if (start->failure.status) {
        call_leave_ledger(start->call);
        call_conclude(start->call, &start->failure, NO_BYTES);
    } else {
        Process *process = process_new(start);
        feed_attach_first(process->feed, start->call);
        if (start->reaped)
            finish(process, start->wait_status);
    }
    defaults_release(start->defaults);
}

void process_start(Call *call)
{
    const GuestStart *request = &call->request.start;
    if (request->cursor.resume && request->cursor.position > 0) {
        call_fail(call, STATUS_NOT_FOUND, "there is no process to go on with");
        return;
    }
    if (request->arguments.size == 0 || !*request->arguments.data) {
        call_fail(call, STATUS_INVALID, "the command names no program");
        return;
    }
    Start *start = NEW(Start);
    start->job = (Job){start_work, start_done, start, JOB_URGENT};
    start->call = call;
    start->defaults = defaults_hold();
    list_append(&starting, &start->link);
    job_start(&start->job);
}

/* Fails the call if there is none. */
static Process *select_process(Call *call, GuestSelector selector, bool must_run)
{
    Process *process = selector.pid ? table_get(&by_pid, selector.pid)
                                    : table_get(&by_tag, key_of_tag(selector.tag));
    if (process && (!must_run || is_running(process)))
        return process;
    if (selector.pid)
        call_fail(call, STATUS_NOT_FOUND, "process with pid %u not found", selector.pid);
    else
        call_fail(call, STATUS_NOT_FOUND, "process with tag '%s' not found", selector.tag);
    return NULL;
}

void process_attach(Call *call)
{
    Process *process = select_process(call, call->request.attach.process, false);
    if (process)
        feed_attach(process->feed, call, call->request.attach.cursor);
}

void process_list(Call *call)
{
    LIST_EACH (Process, process, &running, link)
        stream_send(call->stream, TAG_ITEM, buffer_bytes(&process->description));
    call_succeed(call);
}

void process_input(Call *call)
{
    const GuestInput *request = &call->request.input;
    Process *process = select_process(call, request->process, true);
    if (!process)
        return;
    if (process->terminal && (request->close || !request->terminal))
        call_fail(call, STATUS_CONFLICT,
                  "the process has a terminal, not a standard input; Ctrl-D (0x04) ends its input");
    else if (request->terminal && !process->terminal)
        call_fail(call, STATUS_CONFLICT, "the process has no terminal");
    else if (process->input)
        input_add(process->input, call);
    else if (request->data.size > 0)
        call_fail(call, STATUS_CONFLICT, "the process was started without standard input");
    else
        call_succeed(call);
}

void process_signal(Call *call)
{
    const GuestSignal *request = &call->request.signal;
    Process *process = select_process(call, request->process, true);
    if (!process)
        return;
    Failure failure = {0};
    if (kill(-process->pid, (int)request->signal) < 0)
        failure_from_errno(&failure, "cannot send signal %u", request->signal);
    call_conclude(call, &failure, NO_BYTES);
}

void process_resize(Call *call)
{
    const GuestResize *request = &call->request.resize;
    Process *process = select_process(call, request->process, true);
    if (!process)
        return;
    Failure failure = {0};
    if (process->terminal)
        spawn_resize_terminal(input_descriptor(process->input), request->columns, request->rows,
                              &failure);
    else
        failure_set(&failure, STATUS_CONFLICT, "the process has no terminal");
    call_conclude(call, &failure, NO_BYTES);
}

size_t processes_running(void)
{
    return running.count;
}

void processes_forget(void)
{
    LIST_EACH (Process, process, &running, link) {
        disconnect(process);
        feed_finish(process->feed, STATUS_NOT_FOUND, bytes_of_text("a new sandbox has begun"));
        process_free(process);
    }
    LIST_EACH (Process, process, &ended, link)
        process_free(process);
}

void processes_init(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    poller_start(&child_signal, signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC), EPOLLIN, reap,
                 NULL);
}
