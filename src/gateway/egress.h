/* The guest's way out. Until the first policy has come, what the guest sends waits in the kernel.
 */
#pragma once

#include "wire/link.h"

/* These answer GATEWAY_CONFIGURE and GATEWAY_FLUSH. */
void egress_configure(Stream *stream, Bytes request);
void egress_flush(Stream *stream);
