#include "guest/defaults.h"

#include <fcntl.h>
#include <sys/uio.h>

#include "guest/journal.h"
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
    TextList environment = activation->environment, authorities = activation->authorities;
    size_t size = strlen(activation->user) + strlen(activation->directory) + 2 + environment.size;
    Shared *shared = allocated(malloc(sizeof *shared + size + authorities.size));
    char *directory = stpcpy(shared->texts, activation->user) + 1;
    char *variables = stpcpy(directory, activation->directory) + 1;
    char *trusted = mempcpy(variables, environment.data, environment.size);
    memcpy(trusted, authorities.data, authorities.size);
    shared->defaults = (Defaults){shared->texts,
                                  directory,
                                  {variables, environment.size},
                                  activation->rehearsal,
                                  {trusted, authorities.size}};
    shared->holders = 1;

    if (current)
        defaults_release(&current->defaults);
    current = shared;
}

void defaults_describe(const GuestActivate *activation)
{
    auto_close int fd =
        open(DESCRIPTION_FILE, O_WRONLY | O_TRUNC | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    const char *sandbox = activation->execution.sandbox;
    struct iovec parts[] = {{(void *)sandbox, strlen(sandbox) + 1},
                            {(void *)activation->environment.data, activation->environment.size}};
    if (fd >= 0 && pwritev(fd, parts, COUNT_OF(parts), 0) < 0)
        journal_add(GUEST_LOG_WARNING, "Cannot write " DESCRIPTION_FILE, NULL);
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
