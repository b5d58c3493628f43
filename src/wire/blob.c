#include "wire/blob.h"

DEFINE_SCHEMA(blob_request_schema, BlobRequest, FIELD(BlobRequest, tenant),
              FIELD(BlobRequest, blob), FIELD(BlobRequest, piece), FIELD(BlobRequest, data));
