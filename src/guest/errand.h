/* What every request about a path has in common: a call, a user and a path, and steps as jobs. */
#pragma once

#include "guest/call.h"
#include "guest/defaults.h"
#include "guest/job.h"

typedef struct Errand Errand;
/* Runs as a job. It reports trouble in the errand's `failure`. */
typedef void (*ErrandStep)(Errand *errand);

/* The first member of whatever keeps more state. */
struct Errand {
    Call *call;
    Account account; /* these two are set before the first step */
    char *path;
    Failure failure;
    Buffer reply;
    bool busy; /* a step runs, and only `call` is the loop's to touch */

    GuestPath given;
    const Defaults *defaults;
    ErrandStep step;
    Action done;
    Job job;
};

/* Runs the first step, unless the user is unknown. `done` gets the errand after every step. */
void errand_start(Errand *errand, Call *call, GuestPath given, ErrandStep step, Action done);
void errand_continue(Errand *errand, ErrandStep step);
/* Ends the call, unless it is NULL by now, with the failure or reply. Frees the errand. */
void errand_end(void *data);

/* For a step: fails unless the path leads to a folder. */
bool errand_expect_folder(Errand *errand);
