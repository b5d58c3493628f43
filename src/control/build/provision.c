#include "control/build/provision.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "base/error.h"
#include "control/build/command.h"
#include "control/build/provision_script.h"
#include "control/guest_task.h"

#define CALL_TIMEOUT_US (2 * G_TIME_SPAN_MINUTE)
#define MAX_ACCOUNTS_SIZE MIB
#define FIRST_ID 1000
#define ACCOUNT_NAME_PATTERN "^[A-Za-z_][A-Za-z0-9_.-]{0,31}$"

/* Waits for the end of the call. Its data goes to `contents`, unless NULL. */
static bool complete(GuestTask *task, GString *contents, GError **error)
{
    int64_t deadline = g_get_monotonic_time() + CALL_TIMEOUT_US;
    Bytes data;
    for (uint8_t tag; (tag = guest_task_next(task, deadline, &data));) {
        if (tag != TAG_DATA || !contents)
            continue;
        if (contents->len + data.size > MAX_ACCOUNTS_SIZE)
            return fail(error, STATUS_TOO_LARGE, "it is larger than 1 MiB");
        g_string_append_len(contents, (const char *)data.data, (gssize)data.size);
    }
    return guest_task_result(task, NULL, NULL, error);
}

/* `harmless` is a status that counts as success. */
static bool ask(const char *sandbox, GuestOp op, const void *request, GString *contents,
                Status harmless, GError **error)
{
    g_autoptr(GuestTask) task = guest_task_start(sandbox, op, request);
    g_autoptr(GError) problem = NULL;
    return complete(task, contents, &problem) || error_status(problem) == harmless ||
           fail(error, error_status(problem), "%s", problem->message);
}

/* Of what the path leads to; 0 if that is nothing. */
static bool read_mode(const char *sandbox, const char *path, uint32_t *mode, GError **error)
{
    g_autoptr(GuestTask) task = guest_task_start(sandbox, GUEST_FILE_STAT, &(GuestPath){"", path});
    g_autoptr(GError) problem = NULL;
    GuestEntry entry = {0};
    if (complete(task, NULL, &problem))
        guest_task_result(task, &guest_entry_schema, &entry, &problem);
    *mode = S_ISLNK(entry.mode) ? entry.target_mode : entry.mode;
    return !problem || error_status(problem) == STATUS_NOT_FOUND ||
           fail(error, error_status(problem), "%s", problem->message);
}

bool provision_folder(const char *sandbox, const char *path, const char *user, GError **error)
{
    uint32_t mode;
    if (!read_mode(sandbox, path, &mode, error))
        return false;
    return S_ISDIR(mode) ||
           ask(sandbox, GUEST_FILE_MAKE_DIR, &(GuestPath){user, path}, NULL, STATUS_OK, error);
}

bool provision_system(const char *sandbox, const Scope *scope, bool bare, Journal *journal,
                      GError **error)
{
    uint32_t shell;
    if (!read_mode(sandbox, "/bin/sh", &shell, error))
        return false;
    if (!shell) {
        journal_say(journal, LEVEL_WARNING,
                    "The image has no /bin/sh: its files work, but shell commands do not");
        return true;
    }
    const char *words[] = {"/bin/sh", "-c", PROVISION_SCRIPT, "provision", bare ? "bare" : NULL,
                           NULL};
    g_auto(RequestMemory) memory = {0};
    GuestStart request = scope_request(scope, words, true, &memory);
    request.user = "root";
    request.directory = "/";
    return command_run(sandbox, &request, journal, error);
}

/* /etc/passwd or /etc/group, whose lines both start with NAME:PASSWORD:ID. */
typedef struct {
    const char *path;
    GString *text;
    GHashTable *ids;
    bool has_name;
    unsigned id; /* of that name */
} Accounts;

static void accounts_clear(Accounts *accounts)
{
    if (accounts->text) {
        g_string_free(accounts->text, TRUE);
        g_hash_table_unref(accounts->ids);
    }
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Accounts, accounts_clear)

static bool accounts_read(const char *sandbox, Accounts *accounts, const char *name, GError **error)
{
    accounts->text = g_string_new(NULL);
    accounts->ids = g_hash_table_new(NULL, NULL);
    if (!ask(sandbox, GUEST_FILE_READ, &(GuestRead){"", accounts->path}, accounts->text,
             STATUS_NOT_FOUND, error))
        return fail_context(error, "%s", accounts->path);
    g_auto(GStrv) lines = g_strsplit(accounts->text->str, "\n", 0);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 4);
        if (g_strv_length(fields) < 4)
            continue;
        unsigned id = (unsigned)strtoul(fields[2], NULL, 10);
        g_hash_table_add(accounts->ids, GUINT_TO_POINTER(id));
        if (g_str_equal(fields[0], name)) {
            accounts->has_name = true;
            accounts->id = id;
        }
    }
    return true;
}

/* A file that is new starts with `root_line`. */
static bool accounts_add(const char *sandbox, Accounts *accounts, const char *root_line,
                         const char *line, GError **error)
{
    GString *text = accounts->text;
    if (text->len == 0)
        g_string_append(text, root_line);
    g_string_append_printf(text, "%s%s\n", text->str[text->len - 1] == '\n' ? "" : "\n", line);
    GuestWrite write = {"", accounts->path, .data = BYTES(text->str, text->len), .complete = true};
    return ask(sandbox, GUEST_FILE_WRITE, &write, NULL, STATUS_OK, error);
}

static bool make_home(const char *sandbox, const char *name, const char *home, GError **error)
{
    if (!provision_folder(sandbox, "/home", "root", error) ||
        !provision_folder(sandbox, home, name, error))
        return false;
    /* An image may have neither the files nor the program, and does without them. */
    static const char words[] = "cp\0-Rn\0/etc/skel/.\0.";
    GuestStart copy = {{words, sizeof words}, .user = name, .directory = home};
    command_run(sandbox, &copy, NULL, NULL);
    return true;
}

bool provision_account(const char *sandbox, const char *user, GError **error)
{
    g_autofree char *name = g_strndup(user, strcspn(user, ":"));
    if (g_str_equal(name, "root") || !name[strspn(name, "0123456789")])
        return true;
    g_auto(Accounts) users = {"/etc/passwd"};
    g_auto(Accounts) groups = {"/etc/group"};
    if (!accounts_read(sandbox, &users, name, error))
        return false;
    if (users.has_name)
        return true;
    if (!g_regex_match_simple(ACCOUNT_NAME_PATTERN, name, G_REGEX_DOLLAR_ENDONLY, 0))
        return fail(error, STATUS_INVALID, "\"%s\" is no name for a user", name);
    uint32_t bash;
    if (!accounts_read(sandbox, &groups, name, error) ||
        !read_mode(sandbox, "/bin/bash", &bash, error))
        return false;

    unsigned id = FIRST_ID;
    while (g_hash_table_contains(users.ids, GUINT_TO_POINTER(id)) ||
           (!groups.has_name && g_hash_table_contains(groups.ids, GUINT_TO_POINTER(id))))
        id++;
    /* With "*" for a password, nothing looks for the account in /etc/shadow. */
    g_autofree char *home = g_strconcat("/home/", name, NULL);
    g_autofree char *group_line = g_strdup_printf("%s:*:%u:", name, id);
    g_autofree char *user_line =
        g_strdup_printf("%s:*:%u:%u::%s:/bin/%s", name, id, groups.has_name ? groups.id : id, home,
                        bash ? "bash" : "sh");
    return (groups.has_name || accounts_add(sandbox, &groups, "root:*:0:", group_line, error)) &&
           accounts_add(sandbox, &users, "root:*:0:0::/root:/bin/sh", user_line, error) &&
           make_home(sandbox, name, home, error);
}

bool provision_check_user(const char *sandbox, const char *user, GError **error)
{
    return ask(sandbox, GUEST_FILE_STAT, &(GuestPath){user, "/"}, NULL, STATUS_OK, error) ||
           fail_context(error, "the template's user");
}
