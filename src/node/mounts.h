/* The node's part in wire/volume.h: it mounts volumes in a guest, and passes its requests on. */
#pragma once

#include "node/vm.h"
#include "wire/node.h"

/* On a worker, after an activation: leaves the guest with the start's mounts, and serves them. */
bool mounts_start(Vm *vm, const Execution *execution, const NodeStart *start, GError **error);

/* On a worker, with the guest connected: serves those that it has, for as long as it runs. */
void mounts_serve(Vm *vm, const Execution *execution);
