/* Makes an image's programs trust the gateway's certificates, and the operator's. For jobs. */
#pragma once

#include "wire/message.h"

/*
 * Before a process starts: installs what is missing of GuestActivate's `authorities`, and adds to a
 * list the variables that lead programs with a store of their own to them. As long as nothing has
 * changed, that is one system call. A process should run even on a full disk, so nothing fails.
 */
void trust_prepare(TextList authorities, Buffer *variables);
