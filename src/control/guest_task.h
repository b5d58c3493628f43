/* A guest call for straight-line code on a worker, which takes its messages one by one. */
#pragma once

#include <glib.h>

#include "wire/guest.h"

typedef struct GuestTask GuestTask;

/* `request` is the op's struct, or NULL. A failure shows in the result. */
GuestTask *guest_task_start(const char *sandbox, GuestOp op, const void *request);
/* Cancels the call if it is still under way. */
void guest_task_free(GuestTask *task);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestTask, guest_task_free)

/*
 * Returns the tag of the next message, and lends its payload until the next call. Returns 0 once
 * the call has ended, or g_get_monotonic_time() has reached `deadline`.
 */
uint8_t guest_task_next(GuestTask *task, int64_t deadline, Bytes *payload);
/*
 * Only after the guest's TAG_READY. Waits until there is room for more; false if the call has ended
 * or the deadline has come first. Up to CHANNEL_CHUNK bytes arrive as one message.
 */
bool guest_task_send(GuestTask *task, GuestTag tag, Bytes payload, int64_t deadline);
/* Whether it has ended, and all its messages are taken. */
bool guest_task_ended(GuestTask *task);
/* STATUS_TIMEOUT unless it has ended. `schema` may be NULL; `reply` borrows from the task. */
bool guest_task_result(GuestTask *task, const Schema *schema, void *reply, GError **error);
