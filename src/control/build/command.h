/* A process in a builder, whose output goes into the build's log. For workers. */
#pragma once

#include "control/build/journal.h"
#include "wire/guest.h"

typedef struct Command Command;

/* With no `journal`, its output shows only in its error. */
Command *command_start(const char *sandbox, const GuestStart *request, Journal *journal);
/* The process runs on. */
void command_free(Command *command);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Command, command_free)

/* Takes its output for up to `span_us`, and returns whether it has ended. */
bool command_follow(Command *command, int64_t span_us);
/* Once it has ended. If it ran and failed, STATUS_CONFLICT with its last lines. */
bool command_result(Command *command, GError **error);

/* All of these. It ends at the latest when the builder is killed. */
bool command_run(const char *sandbox, const GuestStart *request, Journal *journal, GError **error);
