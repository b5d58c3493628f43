/* Users and groups, from /etc/passwd and /etc/group. For jobs: any thread, and may block. */
#pragma once

#include <sys/types.h>

#include "base/buffer.h"
#include "guest/failure.h"

#define ACCOUNTS_FOLDER "/etc"
#define ACCOUNT_NAME_SIZE 256

typedef struct {
    uid_t uid;
    gid_t gid;
    char *name, *home, *shell;
} Account;

/* Reads the files in `folder` again if they have changed. A missing file is an empty one. */
void accounts_refresh(const char *folder);

/*
 * `user` is NAME or NAME:GROUP, each a name or a number. Numbers and root need no entry; an empty
 * name is root.
 */
bool account_find(const char *user, Account *account, Failure *failure);
void account_clear(Account *account);
/* Appends the gid_t of each of its groups. */
void account_groups(const Account *account, Buffer *result);

/* The number itself if it has no name. */
void account_name_user(uid_t uid, char name[ACCOUNT_NAME_SIZE]);
void account_name_group(gid_t gid, char name[ACCOUNT_NAME_SIZE]);
