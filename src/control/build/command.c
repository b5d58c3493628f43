#include "control/build/command.h"

#include "base/error.h"
#include "control/guest_task.h"

#define TAIL_LINES 20
#define FLUSH_PERIOD_US (100 * G_TIME_SPAN_MILLISECOND)

typedef struct {
    GString *text;
    bool returned; /* a carriage return came last: progress bars write their line again */
} Line;

struct Command {
    GuestTask *task;
    Journal *journal;
    Line lines[2]; /* of standard output and error */
    GQueue tail;
};

Command *command_start(const char *sandbox, const GuestStart *request, Journal *journal)
{
    Command *command = g_new(Command, 1);
    *command = (Command){guest_task_start(sandbox, GUEST_PROCESS_START, request),
                         journal,
                         {{g_string_new(NULL)}, {g_string_new(NULL)}}};
    return command;
}

void command_free(Command *command)
{
    guest_task_free(command->task);
    for (size_t i = 0; i < G_N_ELEMENTS(command->lines); i++)
        g_string_free(command->lines[i].text, TRUE);
    g_queue_clear_full(&command->tail, g_free);
    g_free(command);
}

static void end_line(Command *command, Line *line)
{
    if (line->text->len == 0)
        return;
    char *valid = g_utf8_make_valid(line->text->str, (gssize)line->text->len);
    g_string_truncate(line->text, 0);
    if (command->journal)
        journal_add_output(command->journal, valid);
    g_queue_push_tail(&command->tail, valid);
    if (command->tail.length > TAIL_LINES)
        g_free(g_queue_pop_head(&command->tail));
}

static void take_output(Command *command, Line *line, Bytes output)
{
    for (size_t i = 0; i < output.size; i++) {
        char byte = (char)output.data[i];
        bool within_character = (byte & 0xc0) == 0x80;
        if (byte == '\n' || line->text->len >= JOURNAL_MAX_LINE_SIZE + 3u * within_character)
            end_line(command, line);
        if (byte != '\n' && byte != '\r') {
            if (line->returned)
                g_string_truncate(line->text, 0);
            g_string_append_c(line->text, byte);
        }
        line->returned = byte == '\r';
    }
}

bool command_follow(Command *command, int64_t span_us)
{
    int64_t deadline = g_get_monotonic_time() + span_us;
    Bytes output;
    for (uint8_t tag; (tag = guest_task_next(command->task, deadline, &output));)
        if (tag == TAG_STDOUT || tag == TAG_STDERR)
            take_output(command, &command->lines[tag == TAG_STDERR], output);
    bool ended = guest_task_ended(command->task);
    for (size_t i = 0; ended && i < G_N_ELEMENTS(command->lines); i++)
        end_line(command, &command->lines[i]);
    if (command->journal)
        journal_flush(command->journal);
    return ended;
}

bool command_result(Command *command, GError **error)
{
    GuestExit exit;
    if (!guest_task_result(command->task, &guest_exit_schema, &exit, error))
        return false;
    if (!exit.code && !exit.signal)
        return true;
    g_autoptr(GString) tail = g_string_new(NULL);
    for (const GList *line = command->tail.head; line; line = line->next)
        g_string_append_printf(tail, "\n    %s", (char *)line->data);
    if (exit.deadline)
        return fail(error, STATUS_TIMEOUT, "it ran out of time%s", tail->str);
    return fail(error, STATUS_CONFLICT, "%s %u%s", exit.signal ? "killed by signal" : "exit status",
                exit.signal ? exit.signal : exit.code, tail->str);
}

bool command_run(const char *sandbox, const GuestStart *request, Journal *journal, GError **error)
{
    g_autoptr(Command) command = command_start(sandbox, request, journal);
    while (!command_follow(command, FLUSH_PERIOD_US))
        ;
    return command_result(command, error);
}
