/* Asks the host about volumes, and asks again after any break; see wire/volume.h. */
#pragma once

#include "guest/call.h"
#include "guest/loop.h"
#include "wire/volume.h"

typedef void (*VolumeDone)(const VolumeReply *reply, void *data);

/* Copies the request. `done` runs once, and never from within this call. */
void volume_link_ask(const VolumeRequest *request, VolumeDone done, void *data);

/* Takes a GUEST_VOLUME_SERVE. `changed` is scheduled whenever an answer to the rest may have. */
void volume_link_accept(Call *call, Task *changed);
bool volume_link_is_up(void);
/* The size of the requests that have no reply yet. */
size_t volume_link_backlog(void);

/* Says whether any volume is mounted. */
void volume_link_expect(bool mounted);
/* From any thread: whether a process may be waiting in the kernel for the host. */
bool volume_link_is_awaited(void);
