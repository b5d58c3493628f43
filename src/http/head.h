/* What a head may hold, in either direction and either version. Private to this library. */
#pragma once

#include "http/http.h"

/* A zeroed one is empty and ready. */
typedef struct {
    HttpHead head;
    bool chunked, expects_continue;
    /* Name, NUL, value, NUL and so on. HTTP/1.1's request line takes HTTP/2's pseudo-headers. */
    Buffer text;
    HttpHeader *fields;
} ReceivedHead;

/* Fills in `head` from `text`, apart from HTTP/1.1's status. `upgrade` is the header's bare value.
 */
bool received_head_finish(ReceivedHead *received, GError **error);
bool received_trailers_finish(ReceivedHead *received, GError **error);
void received_head_clear(ReceivedHead *received);

bool head_check_size(size_t size, GError **error);
bool head_check_fields(const HttpHead *head, GError **error);
bool head_check_request(const HttpHead *head, GError **error);
bool head_check_response(const HttpHead *head, GError **error);

/* Whether a Content-Length may go with the status. */
static inline bool status_has_length(unsigned status)
{
    return status >= 200 && status != 204;
}

static inline bool status_has_body(unsigned status)
{
    return status_has_length(status) && status != 304;
}

/* Whether to write a Content-Length, in a request if `head` has no status. */
bool head_announces_length(const HttpHead *head);
