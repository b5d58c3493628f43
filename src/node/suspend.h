/* Moves a sandbox that does not run to object storage. See sandbox.h. */
#pragma once

#include "wire/node.h"

/* `info` is of the snapshot to go on from. After a failure the sandbox is as it was. */
bool suspend_sandbox(const Execution *execution, const char *tenant, SnapshotInfo *info,
                     GError **error);
