/* One line an event on standard error. Control characters are escaped: text stays text. */
#pragma once

#include <glib.h>

/* Names the program in each line, and ignores SIGPIPE, as every daemon must. */
void log_start(const char *program);

void log_write(const char *level, const char *format, ...) G_GNUC_PRINTF(2, 3);

#define log_info(...) log_write("info", __VA_ARGS__)
#define log_warning(...) log_write("warning", __VA_ARGS__)

/* Logs the error and returns EXIT_FAILURE, for main(). */
int log_fatal(const GError *error);
