#include "wire/uplink.h"

DEFINE_SCHEMA(uplink_request_schema, UplinkRequest, EXECUTION_FIELDS(UplinkRequest),
              FIELD(UplinkRequest, body));
