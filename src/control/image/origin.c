#include "control/image/origin.h"

#include "base/error.h"
#include "control/image/digest.h"

#define MAX_JSON_SIZE (4 * MIB)

json_t *origin_read_json(Source source, const char *expected, char **digest, GError **error)
{
    g_autoptr(Verifier) verifier = digest_verifier_new(source, expected);
    auto_buffer Buffer contents = {0};
    if (!source_read_all(verifier_source(verifier), MAX_JSON_SIZE, &contents, error))
        return NULL;

    Bytes text = buffer_bytes(&contents);
    json_error_t problem;
    json_t *value = json_loadb((const char *)text.data, text.size, 0, &problem);
    if (!value)
        fail(error, STATUS_INVALID, "it is not JSON: the fault is at byte %d", problem.position);
    else if (digest)
        *digest = digest_of(text);
    return value;
}
