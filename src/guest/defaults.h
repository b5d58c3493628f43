/* What the activation gave for requests that name no user, folder or variable of their own. */
#pragma once

#include "guest/account.h"
#include "wire/guest.h"

/* Never changes, so a job may read it while a later activation brings another. */
typedef struct {
    const char *user, *directory;
    TextList environment;
    bool rehearsal;
    TextList authorities;
} Defaults;

/* These three belong to the loop. */
void defaults_set(const GuestActivate *activation);
const Defaults *defaults_hold(void);
void defaults_release(const Defaults *defaults);

/*
 * Tells a server that woke with the snapshot which sandbox it is in now. If it has made the file
 * DESCRIPTION_FILE, that gets the sandbox's ID and then each variable, all ending in NUL.
 */
#define DESCRIPTION_FILE "/run/space/sandbox"
void defaults_describe(const GuestActivate *activation);

/* For jobs: the account of a request's `user`, and its `path` made absolute. */
bool defaults_locate(const Defaults *defaults, const char *user, const char *path, Account *account,
                     char **resolved, Failure *failure);
