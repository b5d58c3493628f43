/* The certificates that the guest is shown. The control plane issues each for one host. */
#pragma once

#include "base/tls.h"
#include "wire/egress.h"

/* A server's context from the cache, or NULL. Borrowed until the next leaf_add(). */
SSL_CTX *leaf_find(const char *host);
/* Caches the reply to UPLINK_CERTIFICATE, and returns the same. */
SSL_CTX *leaf_add(const char *host, Bytes reply, GError **error);
