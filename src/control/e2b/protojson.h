/* Where the JSON form of protocol buffers allows more than control/json.h reads. */
#pragma once

#include "control/json.h"

/* A field has two spellings. Returns the one that `object` uses. */
const char *protojson_key(const json_t *object, const char *camel_case, const char *snake_case);

/* A number, or a string that holds one. If it is absent or null, `*value` stays as it is. */
bool protojson_member_uint32(const json_t *object, const char *key, uint32_t maximum,
                             uint32_t *value, GError **error);

/* Appends the bytes of standard or URL-safe base64, padded or not. False if it is neither. */
bool protojson_decode_bytes(Bytes text, Buffer *bytes);
/* Appends base64, without quotes. */
void protojson_encode_bytes(Bytes bytes, Buffer *text);
