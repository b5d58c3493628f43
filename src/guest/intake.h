/* An errand that takes data from the host, only as fast as its steps use it: < READY; > DATA...
 * END. */
#pragma once

#include "guest/errand.h"

typedef struct Intake Intake;

/* All run as jobs. */
typedef struct {
    bool (*begin)(Intake *intake, Failure *failure);
    /* Gets one or more whole messages. */
    bool (*take)(Intake *intake, Bytes bytes, Failure *failure);
    /* Returns whether the request has had its effect; if not, its ID may run again. */
    bool (*finish)(Intake *intake, Failure *failure);
    /* The last step, however the others went, unless `begin` never ran. */
    void (*clear)(Intake *intake);
} IntakeSteps;

/* The first member of whatever keeps more state. */
struct Intake {
    Errand errand;
    const IntakeSteps *steps;

    /* The steps' own. */
    Buffer taking;
    bool last, needs_clearing, finished;

    /* The loop's own. */
    Buffer received;
    bool announced, ended;
};

/* If the request is `complete`, no messages pass. Ends the call, and frees the intake. */
void intake_start(Intake *intake, Call *call, GuestPath given, const IntakeSteps *steps,
                  bool complete);
