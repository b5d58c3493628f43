/* Moves what a process prints from a pipe or terminal into its feed, at the feed's pace. */
#pragma once

#include "guest/feed.h"

typedef struct Output Output;

/* Takes `fd`. Returns NULL for -1; the other functions accept that. */
Output *output_new(int fd, uint8_t tag, Feed *feed);
/* The feed may want more. */
void output_resume(Output *output);
/*
 * Moves what has been printed so far, and lets go of the feed. Children may still hold the other
 * end: the output discards what they print, and frees itself after them.
 */
void output_release(Output *output);
