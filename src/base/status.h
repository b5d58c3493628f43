/* Why an operation failed. The numbers cross processes and live in snapshots: only append. */
#pragma once

typedef enum {
    STATUS_OK,
    STATUS_INTERNAL,
    STATUS_INVALID,     /* the request is wrong whatever the state */
    STATUS_CONFLICT,    /* the request does not fit the present state */
    STATUS_UNSUPPORTED, /* well-formed, but not something this version does */
    STATUS_NOT_FOUND,
    STATUS_EXISTS,
    STATUS_FORBIDDEN,
    STATUS_UNKNOWN_USER,
    STATUS_TOO_LARGE,
    STATUS_EXHAUSTED, /* a limit is reached; a later attempt may succeed */
    STATUS_NO_SPACE,
    STATUS_OVERRUN, /* a reader fell behind a bounded buffer */
    STATUS_TIMEOUT,
    STATUS_UNAVAILABLE,
    STATUS_CANCELLED,

    /* Only the host says the following. From a guest they read as STATUS_INTERNAL. */
    STATUS_DISCONNECTED = 64, /* a connection was lost; the request may or may not have run */
    STATUS_UNAUTHENTICATED,
    STATUS_NO_SANDBOX,    /* the sandbox does not exist, or does not run */
    STATUS_REFRESH_ROUTE, /* the capability is for another execution of this sandbox */
    STATUS_DENY,          /* the capability does not grant this */
} Status;

Status status_from_errno(int number);
