#include "base/status.h"

#include <errno.h>

Status status_from_errno(int number)
{
    switch (number) {
    case ENOENT:
    case ESRCH:
        return STATUS_NOT_FOUND;
    case EEXIST:
    case ENOTEMPTY:
        return STATUS_EXISTS;
    case EACCES:
    case EPERM:
    case EROFS:
        return STATUS_FORBIDDEN;
    case EINVAL:
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
    case ENOEXEC:
    case ENOTDIR:
        return STATUS_INVALID;
    case E2BIG:
    case EFBIG:
        return STATUS_TOO_LARGE;
    case EAGAIN:
    case EMFILE:
    case ENFILE:
    case ENOMEM:
        return STATUS_EXHAUSTED;
    case EDQUOT:
    case ENOSPC:
        return STATUS_NO_SPACE;
    case ETIMEDOUT:
        return STATUS_TIMEOUT;
    case ECONNREFUSED:
        return STATUS_UNAVAILABLE;
    case EOPNOTSUPP:
        return STATUS_UNSUPPORTED;
    default:
        return STATUS_INTERNAL;
    }
}
