/* Create, restore, rollback, recovery and resume. See sandbox.h. */
#pragma once

#include "wire/node.h"

/* Brings up a new execution. After a failure the sandbox is as it was. */
bool start_execution(const Execution *execution, const char *tenant, const NodeStart *start,
                     NodeOutcome *outcome, GError **error);

/* Lets a paused execution go on in the VM that it still has. */
bool start_resume(const Execution *execution, const NodeStart *start, GError **error);
