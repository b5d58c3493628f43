/* Fills a new jail with its cgroup, its network and its three processes. */
#pragma once

#include "nodemgr/jail.h"

/* `kvm` is whether each VMM gets /dev/kvm. */
bool launch_prepare(bool kvm, GError **error);

/*
 * `request` is a valid MANAGER_LAUNCH, and `given` its descriptors. Returns once all members run
 * their programs. After a failure the caller destroys the jail.
 */
bool launch_jail(Jail *jail, const ManagerRequest *request, const FdList *given, GError **error);

/* Kills the jail's gateway, if it still has one, and starts another on `listener`. */
bool launch_gateway(Jail *jail, int listener, GError **error);
