#include "guest/errand.h"

#include <sys/stat.h>

static void work(void *data)
{
    Errand *errand = data;
    if (errand->path || defaults_locate(errand->defaults, errand->given.user, errand->given.path,
                                        &errand->account, &errand->path, &errand->failure))
        errand->step(errand);
}

static void finish_step(void *data)
{
    Errand *errand = data;
    errand->busy = false;
    errand->done(errand);
}

void errand_start(Errand *errand, Call *call, GuestPath given, ErrandStep step, Action done)
{
    errand->call = call;
    errand->given = given;
    errand->defaults = defaults_hold();
    errand->done = done;
    errand->job = (Job){work, finish_step, errand};
    errand_continue(errand, step);
}

void errand_continue(Errand *errand, ErrandStep step)
{
    errand->step = step;
    errand->busy = true;
    job_start(&errand->job);
}

void errand_end(void *data)
{
    auto_free Errand *errand = data;
    if (errand->call)
        call_conclude(errand->call, &errand->failure, buffer_bytes(&errand->reply));
    defaults_release(errand->defaults);
    account_clear(&errand->account);
    buffer_clear(&errand->reply);
    free(errand->path);
}

bool errand_expect_folder(Errand *errand)
{
    struct stat status;
    if (stat(errand->path, &status) < 0)
        return failure_from_errno(&errand->failure, "cannot find '%s'", errand->path);
    return S_ISDIR(status.st_mode) ||
           failure_set(&errand->failure, STATUS_INVALID, "'%s' is not a directory", errand->path);
}
