#include "node/sealed.h"

#include "base/error.h"
#include "node/objects.h"

bool sealed_get(const SealedFormat *format, const Secret *secret, const char *key, Buffer *object,
                Bytes *contents, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (!objects_get(key, format->max_size + SEALED_OVERHEAD, object, &failure) &&
        error_status(failure) != STATUS_TOO_LARGE) {
        g_propagate_error(error, g_steal_pointer(&failure));
        return false;
    }
    return sealed_open(format, secret, key, object, contents, error);
}
