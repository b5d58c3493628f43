/* Runs the control plane and the node, and starts them again when they die. */
#pragma once

#include "base/loop.h"

#define SERVICES_CGROUP "services"

typedef struct {
    unsigned slot;
    const char *const *node_arguments;
    Callback on_stopped; /* once they were told to stop, and both have */
} ServicePlan;

/* Call first. Also reaps every child of this process from then on. */
bool services_prepare(const ServicePlan *plan, GError **error);

/* Starts both, or neither. */
bool services_run(GError **error);

/* Stops both. The node saves its sandboxes first, and is started for that if it does not run. */
void services_save(void);
/* Stops both, and cuts short any saving. */
void services_discard(void);

/* Whether a save was asked for, and did not finish. */
bool services_failed_to_save(void);
