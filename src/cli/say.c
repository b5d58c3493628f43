#include "cli/say.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"

#define TAIL_SIZE 4096
#define TAIL_LINES 12

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s\n", text);
}

char *say_log_tail(const char *path, goffset offset)
{
    char text[TAIL_SIZE + 1] = "";
    auto_fd int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return g_strdup("");
    off_t size = lseek(fd, 0, SEEK_END);
    if (pread(fd, text, TAIL_SIZE, MAX(offset, size - TAIL_SIZE)) < 0)
        return g_strdup("");

    g_auto(GStrv) lines = g_strsplit(g_strchomp(text), "\n", 0);
    unsigned count = g_strv_length(lines);
    GString *tail = g_string_new(NULL);
    for (unsigned i = count - MIN(count, TAIL_LINES); i < count; i++)
        g_string_append_printf(tail, "\n    %s", lines[i]);
    return g_string_free(tail, FALSE);
}
