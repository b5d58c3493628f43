#include "guest/account.h"

#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <pthread.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/stat.h>

#include "guest/resource.h"
#include "wire/message.h"

#define MAX_FILE_SIZE (4 * MIB)
#define DEFAULT_SHELL "/bin/sh"

/* A line of either file. Its texts are the name, and then home and shell, or the members. */
typedef struct {
    uint32_t id;
    gid_t gid;
    Buffer texts;
} Row;

typedef struct {
    const char *file;
    bool (*parse)(FILE *file, Row *row);
    struct stat version;
    Row *rows;
    size_t count;
} Database;

/* Also guards the static results of fgetpwent() and fgetgrent(). */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static bool parse_user(FILE *file, Row *row)
{
    const struct passwd *user = fgetpwent(file);
    if (!user)
        return false;
    *row = (Row){.id = user->pw_uid, .gid = user->pw_gid};
    text_list_add(&row->texts, user->pw_name);
    text_list_add(&row->texts, user->pw_dir && *user->pw_dir ? user->pw_dir : "/");
    text_list_add(&row->texts, user->pw_shell && *user->pw_shell ? user->pw_shell : DEFAULT_SHELL);
    return true;
}

static bool parse_group(FILE *file, Row *row)
{
    const struct group *group = fgetgrent(file);
    if (!group)
        return false;
    *row = (Row){.id = group->gr_gid};
    text_list_add(&row->texts, group->gr_name);
    for (char **member = group->gr_mem; member && *member; member++)
        text_list_add(&row->texts, *member);
    return true;
}

static Database users = {"passwd", parse_user}, groups = {"group", parse_group};

static const char *name_of(const Row *row)
{
    return text_list_of(&row->texts).data;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void refresh(Database *database, const char *folder)
{
    char path[PATH_MAX];
    struct stat version = {0};
    stpcpy(stpcpy(stpcpy(path, folder), "/"), database->file);
    if (stat(path, &version) < 0)
        version = (struct stat){0};
    if (same_version(&version, &database->version))
        return;

    while (database->count > 0)
        buffer_clear(&database->rows[--database->count].texts);
    database->version = (struct stat){0};
    if (!S_ISREG(version.st_mode) || (size_t)version.st_size > MAX_FILE_SIZE)
        return;
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (Row row; database->parse(file, &row);) {
        database->rows = allocated(reallocarray(database->rows, database->count + 1, sizeof row));
        database->rows[database->count++] = row;
    }
    fclose(file);
    database->version = version;
}

void accounts_refresh(const char *folder)
{
    pthread_mutex_lock(&mutex);
    refresh(&users, folder);
    refresh(&groups, folder);
    pthread_mutex_unlock(&mutex);
}

static const Row *find_id(const Database *database, uint32_t id)
{
    for (size_t i = 0; i < database->count; i++)
        if (database->rows[i].id == id)
            return &database->rows[i];
    return NULL;
}

/* Turns a name or number into `*id`, and `*row` if it has one. */
static bool find(const Database *database, const char *name, uint32_t *id, const Row **row)
{
    for (size_t i = 0; i < database->count; i++) {
        if (strcmp(name_of(&database->rows[i]), name) == 0) {
            *row = &database->rows[i];
            *id = (*row)->id;
            return true;
        }
    }
    if (strcmp(name, "root") != 0 && name[strspn(name, "0123456789")] != '\0')
        return false;
    unsigned long long number = strtoull(name, NULL, 10);
    *id = (uint32_t)number;
    *row = find_id(database, *id);
    return number < UINT32_MAX;
}

static bool fill(const char *user, const char *group, Account *account, Failure *failure)
{
    const Row *row;
    if (!find(&users, user, &account->uid, &row))
        return failure_set(failure, STATUS_UNKNOWN_USER, "there is no user '%s'", user);
    if (row) {
        const char *home = text_list_next(text_list_of(&row->texts), name_of(row));
        account->gid = row->gid;
        account->name = text_copy(name_of(row));
        account->home = text_copy(home);
        account->shell = text_copy(text_list_next(text_list_of(&row->texts), home));
    } else {
        account->name = text_copy(account->uid == 0 ? "root" : user);
        account->home = text_copy(account->uid == 0 ? "/root" : "/");
        account->shell = text_copy(DEFAULT_SHELL);
    }
    if (group && *group && !find(&groups, group, &account->gid, &row))
        return failure_set(failure, STATUS_UNKNOWN_USER, "there is no group '%s'", group);
    return true;
}

bool account_find(const char *user, Account *account, Failure *failure)
{
    auto_free char *name = text_copy(user);
    char *group = strchr(name, ':');
    if (group)
        *group++ = '\0';

    *account = (Account){0};
    pthread_mutex_lock(&mutex);
    bool found = fill(name, group, account, failure);
    pthread_mutex_unlock(&mutex);
    if (!found)
        account_clear(account);
    return found;
}

void account_clear(Account *account)
{
    free(account->name);
    free(account->home);
    free(account->shell);
    *account = (Account){0};
}

static bool has_member(const Row *group, const char *name)
{
    TEXT_LIST_FOREACH (text, text_list_of(&group->texts))
        if (text != name_of(group) && strcmp(text, name) == 0)
            return true;
    return false;
}

void account_groups(const Account *account, Buffer *result)
{
    buffer_append(result, BYTES(&account->gid, sizeof(gid_t)));
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < groups.count; i++) {
        const Row *group = &groups.rows[i];
        if (group->id != account->gid && has_member(group, account->name))
            buffer_append(result, BYTES(&group->id, sizeof(gid_t)));
    }
    pthread_mutex_unlock(&mutex);
}

static void name_id(const Database *database, uint32_t id, char *name)
{
    pthread_mutex_lock(&mutex);
    const Row *row = find_id(database, id);
    if (!row || !memccpy(name, name_of(row), '\0', ACCOUNT_NAME_SIZE))
        snprintf(name, ACCOUNT_NAME_SIZE, "%u", id);
    pthread_mutex_unlock(&mutex);
}

void account_name_user(uid_t uid, char name[ACCOUNT_NAME_SIZE])
{
    name_id(&users, uid, name);
}

void account_name_group(gid_t gid, char name[ACCOUNT_NAME_SIZE])
{
    name_id(&groups, gid, name);
}
