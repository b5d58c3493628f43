/* What the control plane asks of any node about a tenant's blobs; see control/blob.h. */
#pragma once

#include "wire/execution.h"

#define BLOB_PIECE_SIZE MIB

typedef struct {
    char tenant[NAME_SIZE], blob[NAME_SIZE];
    uint64_t piece;
    /* To put: the contents. To remove: the pieces, as uint64_t, or nothing for all of them. */
    Bytes data;
} BlobRequest;

extern const Schema blob_request_schema;
