/*
 * Takes a sandbox through the steps of state.h, on a worker that holds its lock. Each step is
 * stored before its node is asked, and can be repeated. So if this process dies, the record is left
 * due, and the reconciler goes on from there.
 */
#pragma once

#include "control/store.h"

/* When the reconciler next has work with the sandbox; 0 is never. */
int64_t steps_due_time(const Sandbox *sandbox);

/* Stores the record, with an event unless `event` is NULL, and tells routes and reconciler. */
bool steps_save(Sandbox *sandbox, const char *event, const char *message, GError **error);

bool steps_begin(Sandbox *sandbox, State step, const char *event, const char *message,
                 GError **error);

/* Takes steps until the sandbox is as desired, or one fails. */
bool steps_converge(Sandbox *sandbox, GError **error);

/* Gives a sandbox that has started its present schedule and network policy. */
bool steps_configure(const Sandbox *sandbox, GError **error);

/* Notes that the execution has ended without being asked to. */
bool steps_note_end(Sandbox *sandbox, bool crashed, int64_t when_ms, GError **error);
