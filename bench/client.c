#include "bench/client.h"

#include <unistd.h>

#include "base/error.h"
#include "base/loop.h"
#include "bench/pace.h"
#include "cli/tool.h"

#define MAX_OUTPUT_SIZE (64 * KIB)
#define STAT_PATH "/etc/passwd"

Client *client_new(Access *access)
{
    Client *client = g_new(Client, 1);
    *client = (Client){access, e2b_new(access), g_ptr_array_new_with_free_func(g_free)};
    return client;
}

void client_free(Client *client)
{
    g_ptr_array_unref(client->sandboxes);
    e2b_free(client->e2b);
    access_free(client->access);
    g_free(client);
}

void pending_clear(Pending *pending)
{
    g_clear_error(&pending->error);
    g_clear_pointer(&pending->reply, json_decref);
}

void pending_note(Pending *pending, const GError *error)
{
    if (error && pending->failures++ == 0)
        pending->error = g_error_copy(error);
}

void pending_finish(const json_t *reply, const GError *error, void *data)
{
    Pending *pending = data;
    pending_note(pending, error);
    if (reply) {
        json_decref(pending->reply);
        pending->reply = json_incref((json_t *)reply);
    }
    if (--pending->left == 0 && pending->waiting)
        loop_stop();
}

static void on_timeout(void *late)
{
    *(bool *)late = true;
    loop_stop();
}

bool pending_wait(Pending *pending, unsigned timeout_ms, GError **error)
{
    bool late = false;
    Timer *timer = timer_new(on_timeout, &late);
    timer_start(timer, timeout_ms);
    pending->waiting = true;
    while (pending->left > 0 && !late)
        loop_run();
    timer_free(timer);
    return pending->left == 0 || fail(error, STATUS_TIMEOUT, "no answer came in time");
}

bool pending_check(const Pending *pending, GError **error)
{
    return !pending->error ||
           fail(error, error_status(pending->error), "%s", pending->error->message);
}

void client_drop_calls(Client *client)
{
    e2b_free(client->e2b);
    client->e2b = e2b_new(client->access);
}

bool client_wait(Client *client, Pending *pending, GError **error)
{
    if (pending_wait(pending, STEP_TIMEOUT_MS, error))
        return true;
    client_drop_calls(client);
    return false;
}

static bool conclude(Client *client, Pending *pending, GError **error)
{
    return client_wait(client, pending, error) && pending_check(pending, error) &&
           pace_check(error);
}

E2bSandbox *client_track(Client *client)
{
    E2bSandbox *sandbox = g_new0(E2bSandbox, 1);
    g_ptr_array_add(client->sandboxes, sandbox);
    return sandbox;
}

E2bSandbox *client_create(Client *client, GError **error)
{
    g_auto(Pending) pending = {1};
    E2bSandbox *sandbox = client_track(client);
    e2b_create(client->e2b, SANDBOX_TIMEOUT_S, sandbox, pending_finish, &pending);
    if (conclude(client, &pending, error))
        return sandbox;
    fail_context(error, "cannot create a sandbox");
    return NULL;
}

static void start_kill(Client *client, E2bSandbox *sandbox, Pending *pending)
{
    if (!*sandbox->id)
        return;
    pending->left++;
    e2b_kill(client->e2b, sandbox, pending_finish, pending);
    *sandbox->id = '\0';
}

bool client_kill(Client *client, E2bSandbox *sandbox, GError **error)
{
    g_auto(Pending) pending = {0};
    start_kill(client, sandbox, &pending);
    return conclude(client, &pending, error) || fail_context(error, "cannot kill a sandbox");
}

bool client_kill_all(Client *client, GError **error)
{
    g_auto(Pending) pending = {0};
    for (unsigned i = 0; i < client->sandboxes->len; i++)
        start_kill(client, client->sandboxes->pdata[i], &pending);
    g_ptr_array_set_size(client->sandboxes, 0);
    return (client_wait(client, &pending, error) && pending_check(&pending, error)) ||
           fail_context(error, "cannot kill a sandbox");
}

json_t *client_post(Client *client, const char *prefix, const E2bSandbox *sandbox,
                    const char *action, json_t *request, GError **error)
{
    g_auto(Pending) pending = {1};
    g_autofree char *target = g_strdup_printf("%s/sandboxes/%s/%s", prefix, sandbox->id, action);
    e2b_call(client->e2b, "POST", target, request, pending_finish, &pending);
    /* Even after a signal, since the reply may name sandboxes that must be killed. */
    if (client_wait(client, &pending, error) && pending_check(&pending, error))
        return g_steal_pointer(&pending.reply);
    fail_context(error, "POST %s", target);
    return NULL;
}

bool client_stat(Client *client, const E2bSandbox *sandbox, GError **error)
{
    g_auto(Pending) pending = {1};
    e2b_rpc(client->e2b, sandbox, "/filesystem.Filesystem/Stat",
            json_pack("{s:s}", "path", STAT_PATH), pending_finish, &pending);
    if (!conclude(client, &pending, error))
        return fail_context(error, "cannot stat " STAT_PATH);
    return g_str_equal(reply_text(json_object_get(pending.reply, "entry"), "path"), STAT_PATH) ||
           fail(error, STATUS_INTERNAL, "a stat of " STAT_PATH " describes something else");
}

void shell_clear(Shell *shell)
{
    g_clear_pointer(&shell->process, e2b_process_free);
    buffer_clear(&shell->output);
    buffer_clear(&shell->complaints);
}

static void on_shell_output(int fd, Bytes bytes, void *data)
{
    Shell *shell = data;
    Buffer *kept = fd == STDOUT_FILENO ? &shell->output : &shell->complaints;
    if (buffer_size(kept) < MAX_OUTPUT_SIZE)
        buffer_append(kept, bytes);
}

static char *text_of(const Buffer *buffer)
{
    Bytes bytes = buffer_bytes(buffer);
    return g_utf8_make_valid((const char *)bytes.data, (gssize)bytes.size);
}

static void on_shell_ended(int status, const GError *cause, void *data)
{
    Shell *shell = data;
    g_autofree char *output = text_of(&shell->output);
    g_autofree char *complaints = text_of(&shell->complaints);
    g_autoptr(GError) error = NULL;
    if (cause)
        fail(&error, error_status(cause), "`%s`: %s", shell->command, cause->message);
    else if (status != 0)
        fail(&error, STATUS_INTERNAL, "`%s` ended with status %d: %s", shell->command, status,
             g_strstrip(complaints));
    else if (shell->expected && !g_str_equal(output, shell->expected))
        fail(&error, STATUS_INTERNAL, "`%s` printed the wrong text: %s", shell->command,
             g_strstrip(output));
    g_autoptr(json_t) reply = error ? NULL : json_string(output);
    shell_clear(shell);
    shell->done(reply, error, shell->data);
}

void shell_start(Shell *shell, Client *client, const E2bSandbox *sandbox)
{
    static const E2bProcessHandler handler = {.output = on_shell_output, .ended = on_shell_ended};
    g_autoptr(GError) error = NULL;
    shell->process =
        e2b_process_start(client->e2b, sandbox, ARGUMENTS("/bin/bash", "-l", "-c", shell->command),
                          false, &handler, shell, &error);
    if (!shell->process)
        on_shell_ended(-1, error, shell);
}

static char *run_shell(Client *client, const E2bSandbox *sandbox, const char *command,
                       const char *expected, GError **error)
{
    g_auto(Pending) pending = {1};
    Shell shell = {command, expected, pending_finish, &pending};
    shell_start(&shell, client, sandbox);
    bool ended = pending_wait(&pending, STEP_TIMEOUT_MS, error);
    shell_clear(&shell);
    if (!ended || !pending_check(&pending, error) || !pace_check(error))
        return NULL;
    return g_strdup(json_string_value(pending.reply));
}

char *client_capture(Client *client, const E2bSandbox *sandbox, const char *command, GError **error)
{
    return run_shell(client, sandbox, command, NULL, error);
}

bool client_run(Client *client, const E2bSandbox *sandbox, const char *command,
                const char *expected, GError **error)
{
    g_autofree char *output = run_shell(client, sandbox, command, expected, error);
    return output != NULL;
}
