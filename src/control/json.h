/* Small additions to Jansson. */
#pragma once

#include <jansson.h>

#include "http/http.h"

#define JSON_CONTENT_TYPE "application/json"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* A string from any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *json_text(const char *text);
/* An RFC 3339 string in UTC, from milliseconds since 1970. */
json_t *json_time(int64_t milliseconds);

/* The object in a request's body. An empty body is an empty object. */
json_t *json_parse_object(Bytes body, GError **error);
void json_append(const json_t *value, Buffer *buffer);

/* Answers and releases the exchange. `value` and `extra` may be NULL. */
void json_respond(HttpExchange *exchange, unsigned status, const json_t *value,
                  const HttpHeader *extra);

/*
 * Members of a request. One that is absent or null leaves `*value` as it is; one of another type,
 * or out of range, is an error that names it. What is returned is borrowed from `object`.
 */
bool json_member_text(const json_t *object, const char *key, const char **value, GError **error);
bool json_member_flag(const json_t *object, const char *key, bool *value, GError **error);
bool json_member_number(const json_t *object, const char *key, int64_t minimum, int64_t maximum,
                        int64_t *value, GError **error);
/* The index of the string in `words`, which ends with NULL. */
bool json_member_word(const json_t *object, const char *key, const char *const *words,
                      uint32_t *value, GError **error);
bool json_member_object(const json_t *object, const char *key, json_t **value, GError **error);
bool json_member_array(const json_t *object, const char *key, json_t **value, GError **error);
/* An array of strings, appended to `list` as TextList items; through `convert`, unless NULL. */
bool json_member_text_list(const json_t *object, const char *key,
                           char *(*convert)(const char *text, gssize length), Buffer *list,
                           GError **error);
/* An object whose values are all strings. */
bool json_member_text_map(const json_t *object, const char *key, json_t **value, GError **error);
/* A map of environment variables, appended to `list` as the TextList items NAME=value. */
bool json_member_environment(const json_t *object, const char *key, Buffer *list, GError **error);

/* json_member_word() for text from elsewhere, which may be NULL. */
bool json_find_word(const char *key, const char *text, const char *const *words, uint32_t *value,
                    GError **error);

/* A time such as json_time() makes, from text that may be NULL. */
bool json_parse_time(const char *key, const char *text, int64_t *milliseconds, GError **error);

/* For lists whose absence means "any": one that was filtered down to nothing must not. */
bool json_refuse_empty_arrays(const json_t *object, GError **error);
/* Refuses, by name, a member that is not null and not among `known`, which ends with NULL. */
bool json_only_members(const json_t *object, const char *const *known, GError **error);
