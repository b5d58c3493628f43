/*
 * The node's dealings with a gateway. The node stores no policy: it passes on what it is sent, and
 * a gateway that has none asks the control plane. On a worker, as in vm.h.
 */
#pragma once

#include "node/vm.h"

/*
 * Tells the gateway what it serves, and returns once `policy`, unless that is NULL, holds. A
 * gateway that has died, or does not answer, is replaced first.
 */
bool gateway_assign(Vm *vm, const Execution *execution, const Bytes *policy, GError **error);

/* On the loop: lets a verified gateway reach the control plane, in this session of its link. */
void gateway_open_uplink(Vm *vm);
