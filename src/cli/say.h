/* Progress and errors go to standard error, so that standard output holds only results. */
#pragma once

#include <glib.h>

/* One line. */
void say(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* The last lines of a log from `offset` on, indented and each after a newline, for an error. */
char *say_log_tail(const char *path, goffset offset);
