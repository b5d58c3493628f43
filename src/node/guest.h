/* The node's own dealings with a guest, over verified connections. On a worker, as in vm.h. */
#pragma once

#include "node/vm.h"

/* The identity of a guest that has not been activated. */
#define NO_EXECUTION (&(const Execution){0})

/*
 * Connects to the bridge, unless it is connected, and verifies it: by its credentials, by what the
 * kernel says of the jail, and by the identity that the guest reports, which must be `expected`.
 * A failure of these is STATUS_DENY.
 */
bool guest_connect(Vm *vm, const Execution *expected, GError **error);

/* Its first half: a link that carries no request of a user until it is marked as verified. */
bool guest_connect_member(Vm *vm, JailMember member, GError **error);
bool guest_is_verified(Vm *vm, JailMember member);

/* On the loop: the channel to the bridge or the gateway if it is verified, or else NULL. */
Channel *guest_channel(const Vm *vm, JailMember member);

/* Gives the guest its identity, clock, randomness and environment, and lets its workload run. */
bool guest_activate(Vm *vm, const Execution *execution, const NodeStart *start, GError **error);
/* Then, in one that has booted: runs any start command, and waits for any ready command to succeed.
 */
bool guest_run_start_command(Vm *vm, const NodeStart *start, unsigned timeout_ms, GError **error);
/* Freezes the workload for good, and undoes the activation. */
bool guest_retire(Vm *vm, GError **error);
/*
 * In a guest that is not activated, goes through an activation and then, unless it is NULL, a shell
 * command, to warm what the real ones will use.
 */
bool guest_rehearse(Vm *vm, const char *command, GError **error);
/* The same in a user's template: it runs no login file, and may lack the shell or the command. */
bool guest_rehearse_gently(Vm *vm, const char *command, GError **error);

/* Leaves it with just this list of VolumeMount. */
bool guest_mount(Vm *vm, Bytes mounts, GError **error);

bool guest_status(Vm *vm, GuestStatus *status, GError **error);
/* Has the guest write its file system to its disk. */
bool guest_sync(Vm *vm, GError **error);

/* Freezes the workload, syncs if asked to, and freezes the VM. After a failure, thaw. */
bool guest_freeze(Vm *vm, bool sync, GError **error);
/* Lets the execution go on, whether or not it was frozen, and sets its clock. */
bool guest_thaw(Vm *vm, const Execution *execution, GError **error);
/* Ends the streams that lead to the guest, in both directions. */
void guest_end_streams(Vm *vm);
