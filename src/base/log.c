#include "base/log.h"

#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"

static const char *program_name = "space";

void log_start(const char *program)
{
    program_name = program;
    signal(SIGPIPE, SIG_IGN);
    /* Read the time zone now: a confined program can open no file later. */
    tzset();
}

void log_write(const char *level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *escaped = g_strescape(text, "\"");

    gint64 now = g_get_real_time();
    time_t seconds = now / G_USEC_PER_SEC;
    char stamp[sizeof "2000-01-01T00:00:00"];
    strftime(stamp, sizeof stamp, "%FT%T", gmtime_r(&seconds, &(struct tm){0}));

    /* One write, so that lines from several processes never mix. */
    g_autofree char *line = g_strdup_printf("%s.%03dZ %s %s: %s\n", stamp, (int)(now / 1000 % 1000),
                                            program_name, level, escaped);
    fd_write_all(STDERR_FILENO, bytes_of_text(line), NULL);
}

int log_fatal(const GError *error)
{
    log_write("error", "%s", error->message);
    return EXIT_FAILURE;
}
