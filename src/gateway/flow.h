/*
 * The guest's end of a TCP connection that was let through. It keeps to the sandbox's bandwidth,
 * and fails, at both of its ends, as soon as the policy no longer permits it.
 */
#pragma once

#include "base/transport.h"
#include "gateway/permit.h"

/* Takes `fd` and a connection of the quota. With no permit, no policy ends it. */
Transport *flow_new(int fd, const Permit *permit);
