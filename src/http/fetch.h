/* HTTP for command-line programs: calls that block, or run the loop until they are done. */
#pragma once

#include "http/client.h"

typedef struct {
    HttpClient *client;
    char *host; /* for HttpHead.host */
} HttpRemote;

/*
 * `address` is http://HOST[:PORT], https://HOST[:PORT], or the path of a Unix socket. For https,
 * `authority_file` names whom to trust; NULL means the system's authorities.
 */
HttpRemote *http_remote_connect(const char *address, const char *authority_file, GError **error);
void http_remote_free(HttpRemote *remote);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpRemote, http_remote_free)

typedef struct {
    const HttpHead *head;
    Bytes body; /* followed by a NUL */
    HttpExchange *exchange;
    Buffer memory;
} HttpResponse;

void http_response_free(HttpResponse *response);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpResponse, http_response_free)

/*
 * One whole request; any status is a success. Fills in the head's `length`, and its `host` if that
 * is NULL. Call loop_init() first, and never call this from a handler.
 */
HttpResponse *http_fetch(HttpRemote *remote, const HttpHead *head, Bytes body, unsigned timeout_ms,
                         GError **error);
