/*
 * What is sent to a process's standard input or terminal, in order. A call is answered once its
 * data is queued; while the queue is full it waits, and may be given up without effect.
 */
#pragma once

#include "guest/call.h"

typedef struct Input Input;

/* Takes `fd`. Returns NULL for -1, which input_free() accepts. */
Input *input_new(int fd);
/* Fails the calls that still wait. */
void input_free(Input *input);
int input_descriptor(const Input *input);

/* Takes a GUEST_PROCESS_INPUT call. */
void input_add(Input *input, Call *call);
