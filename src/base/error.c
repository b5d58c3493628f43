#include "base/error.h"

#include <errno.h>

GQuark error_domain(void)
{
    return g_quark_from_static_string("space-error");
}

void error_set_with_cause(GError **error, Status status, const char *cause, const char *format,
                          va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    g_set_error(error, SPACE_ERROR, status, "%s%s%s", text, cause ? ": " : "", cause ? cause : "");
}

bool error_set(GError **error, Status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_with_cause(error, status, NULL, format, arguments);
    va_end(arguments);
    return false;
}

bool error_set_errno(GError **error, const char *format, ...)
{
    int number = errno;
    va_list arguments;
    va_start(arguments, format);
    error_set_with_cause(error, status_from_errno(number), g_strerror(number), format, arguments);
    va_end(arguments);
    return false;
}

bool error_add_context(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *context = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_prefix_error(error, "%s: ", context);
    return false;
}

Status error_status(const GError *error)
{
    if (!error)
        return STATUS_OK;
    return error->domain == SPACE_ERROR ? (Status)error->code : STATUS_INTERNAL;
}
