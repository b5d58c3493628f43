/*
 * The tars that builds copy from. A client names each by a hash of its own making, which is private
 * to its tenant. An upload is a blob, kept for a week after its last use.
 */
#pragma once

#include "control/image/source.h"
#include "http/http.h"

#define UPLOADS_PATH "/build-uploads/"

/* On a worker: whether there is one. Asking counts as a use. */
bool uploads_find(const char *tenant, const char *hash, bool *present, GError **error);
/* The path to PUT it to, which needs no key and lasts for some hours. */
char *uploads_sign_target(const char *tenant, const char *hash);
/* On the loop: answers a request under UPLOADS_PATH. */
void uploads_serve(HttpExchange *exchange);

/* The rest is for workers. */
typedef struct Upload Upload;

Upload *upload_open(const char *tenant, const char *hash, GError **error);
void upload_free(Upload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Upload, upload_free)
Source upload_source(Upload *upload);

bool uploads_sweep(GError **error);
