#include "guest/defaults.h"

#include "guest/path.h"
#include "guest/resource.h"

typedef struct {
    Defaults defaults;
    size_t holders;
    char texts[];
} Shared;

static Shared *current;

void defaults_set(const GuestActivate *activation)
{
    TextList environment = activation->environment;
    size_t size = strlen(activation->user) + strlen(activation->directory) + 2 + environment.size;
    Shared *shared = allocated(malloc(sizeof *shared + size));
    char *directory = stpcpy(shared->texts, activation->user) + 1;
    char *variables = stpcpy(directory, activation->directory) + 1;
    memcpy(variables, environment.data, environment.size);
    shared->defaults =
        (Defaults){shared->texts, directory, {variables, environment.size}, activation->rehearsal};
    shared->holders = 1;

    if (current)
        defaults_release(&current->defaults);
    current = shared;
}

const Defaults *defaults_hold(void)
{
    current->holders++;
    return &current->defaults;
}

void defaults_release(const Defaults *defaults)
{
    Shared *shared = CONTAINER_OF(defaults, Shared, defaults);
    if (--shared->holders == 0)
        free(shared);
}

bool defaults_locate(const Defaults *defaults, const char *user, const char *path, Account *account,
                     char **resolved, Failure *failure)
{
    accounts_refresh(ACCOUNTS_FOLDER);
    if (!account_find(*user ? user : defaults->user, account, failure))
        return false;
    *resolved = path_resolve(account->home, *path ? path : defaults->directory);
    return true;
}
