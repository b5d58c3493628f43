/* Drops the automatic snapshots that retention.h does not keep. */
#pragma once

#include "node/registry.h"

/* Of a sandbox whose lock is held. */
bool thin_snapshots(const Sandbox *sandbox, GError **error);
