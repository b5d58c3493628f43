/* A web server on loopback, with and without TLS, that answers each request with one download. */
#pragma once

#include "base/certificate.h"

/* It resolves to loopback without a name server. */
#define ORIGIN_NAME "origin.localhost"

typedef struct Origin Origin;

/* Serves `size` bytes, from a thread of its own, under a certificate from `authority`. */
Origin *origin_start(const Identity *authority, size_t size, GError **error);
void origin_free(Origin *origin);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Origin, origin_free)

uint16_t origin_port(const Origin *origin);
