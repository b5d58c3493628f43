/* Signed file URLs, which let their holder read or write one path without the access token. */
#pragma once

#include <stdbool.h>

#include "http/query.h"

typedef struct Signature Signature;

/* `operation` is "read" or "write". Fails if the signature is missing, malformed or expired. */
Signature *signature_parse(const Query *query, const char *operation, GError **error);
void signature_free(Signature *signature);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Signature, signature_free)

/* Whether the sandbox's access token made it. The comparison takes constant time. */
bool signature_verify(const Signature *signature, const char *sandbox, GError **error);

/*
 * For a URL that names no sandbox: tries every one that runs. Anyone can ask for that work, so it
 * is rationed (STATUS_EXHAUSTED). Takes `signature`. `done` runs exactly once, perhaps at once.
 */
typedef void (*SignerCallback)(const char *sandbox, const GError *error, void *data);
void signature_find_signer(Signature *signature, SignerCallback done, void *data);
