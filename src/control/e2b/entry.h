/* A GuestEntry as clients see it. Each returns NULL if `encoded` is garbled. */
#pragma once

#include "control/json.h"

/* As filesystem.EntryInfo. */
json_t *entry_describe(Bytes encoded);
/* The shorter form in the response to an upload. */
json_t *entry_describe_upload(Bytes encoded);
