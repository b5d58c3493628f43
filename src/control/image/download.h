/*
 * GET requests on a tenant's behalf, one after another, for code on a worker. Each connection, also
 * after a redirect, follows the operator's [network] settings, and has TLS unless its host is among
 * plain_http_registries.
 */
#pragma once

#include <stdatomic.h>

#include "base/config.h"
#include "control/image/source.h"

typedef struct Download Download;

/* Once another thread has set `*abandoned`, whatever is under way fails within a second. */
Download *download_new(const Config *config, const atomic_bool *abandoned);
void download_free(Download *download);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Download, download_free)

/* Whether HOST[:PORT] is among plain_http_registries. */
bool download_is_plain(const Config *config, const char *authority);

/*
 * Returns the response's status, or 0. The two headers may be NULL. A redirect to another origin
 * loses `authorization`.
 */
unsigned download_get(Download *download, const char *url, const char *accept,
                      const char *authorization, GError **error);

/* The response's WWW-Authenticate headers in turn, unless another origin sent them; then NULL. */
const char *download_challenge(Download *download, size_t index);
/* Its body, once and in order. A connection that breaks is made again. */
Source download_body(Download *download);
