/* The VM of a new sandbox or builder, from whatever NodeStart.template names. On a worker. */
#pragma once

#include "node/vm.h"

/* A running, verified guest that is not activated. `booted` says that it had no memory to go on. */
Vm *origin_launch(const char *tenant, const NodeStart *start, bool *booted, GError **error);
