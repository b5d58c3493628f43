/* Watches on folders: streamed, which end with their reader, or polled, until they are removed. */
#pragma once

#include "guest/call.h"

/* For GUEST_WATCH_START and GUEST_WATCH_CREATE. */
void watch_start(Call *call);
void watch_poll(Call *call);
void watch_remove(Call *call);

void watches_forget(void);
