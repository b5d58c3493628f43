/* Apart from error.c, so that a program that needs no OpenSSL does not spend its start loading it.
 */
#include <openssl/err.h>

#include "base/error.h"

bool error_set_openssl(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    error_set_with_cause(error, STATUS_INTERNAL, ERR_reason_error_string(ERR_peek_error()), format,
                         arguments);
    va_end(arguments);
    ERR_clear_error();
    return false;
}
