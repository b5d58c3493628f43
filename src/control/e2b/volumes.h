/* E2B's volumes, apart from their contents. */
#pragma once

#include "control/api_call.h"

extern const Endpoint e2b_volume_endpoints[];

/* On a worker: appends a create's `volumeMounts` to a list of VolumeMount. */
bool e2b_read_mounts(const char *tenant, const json_t *body, Buffer *mounts, GError **error);
json_t *e2b_describe_mounts(Bytes mounts);
