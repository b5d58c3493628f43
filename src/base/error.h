/*
 * The one error convention of the host programs: a function that can fail takes `GError **` last
 * and returns false, NULL or -1. The code is a Status. An error gains context on its way up and is
 * logged or shown once, by whoever stops passing it on. Messages start in lower case and name the
 * cause.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/status.h"

#define SPACE_ERROR (error_domain())
GQuark error_domain(void);

/* Each returns false, for `return fail(...)`. */
bool error_set(GError **error, Status status, const char *format, ...) G_GNUC_PRINTF(3, 4);
bool error_set_errno(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool error_set_openssl(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);
bool error_add_context(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* What these have in common. `cause` may be NULL. */
void error_set_with_cause(GError **error, Status status, const char *cause, const char *format,
                          va_list arguments) G_GNUC_PRINTF(4, 0);

/* Lets the compiler and the analyser see that the result is false. */
static inline bool error_false(bool ignored)
{
    return false;
}

#define fail(...) error_false(error_set(__VA_ARGS__))
/* Appends ": " and the text of errno, which also gives the status. */
#define fail_errno(...) error_false(error_set_errno(__VA_ARGS__))
/* Appends ": " and OpenSSL's reason, and empties its error queue. */
#define fail_openssl(...) error_false(error_set_openssl(__VA_ARGS__))
/* Puts the text and ": " before the error that is already set. */
#define fail_context(...) error_false(error_add_context(__VA_ARGS__))

/* STATUS_OK for NULL, and STATUS_INTERNAL for a library's own error. */
Status error_status(const GError *error);
