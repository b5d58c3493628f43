/* Moves a sandbox that does not run to object storage. See sandbox.h. */
#pragma once

#include "wire/node.h"

/*
 * `head` is the snapshot that the control plane knows it to be paused in, or "". `info` is of the
 * one to go on from. After a failure the sandbox is as it was.
 */
bool suspend_sandbox(const Execution *execution, const char *tenant, const char *head,
                     SnapshotInfo *info, GError **error);
