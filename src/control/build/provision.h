/* Gives an image what E2B's clients assume of any sandbox. It needs no shell. For workers. */
#pragma once

#include "control/build/journal.h"
#include "control/build/scope.h"

/* Runs provision.sh, where there is a shell. Unless `bare`, it installs the tools that are missing.
 */
bool provision_system(const char *sandbox, const Scope *scope, bool bare, Journal *journal,
                      GError **error);

/* Makes the account of NAME or NAME:GROUP, with a group and a home, unless there is one. */
bool provision_account(const char *sandbox, const char *user, GError **error);

/* With its parents. Those that are new belong to `user`. */
bool provision_folder(const char *sandbox, const char *path, const char *user, GError **error);

/* Fails unless commands can run as this user. */
bool provision_check_user(const char *sandbox, const char *user, GError **error);
