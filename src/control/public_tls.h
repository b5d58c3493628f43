/* The public listener's certificate: the operator's, or one from the installation's authority. */
#pragma once

#include <glib.h>
#include <openssl/types.h>
#include <stdbool.h>

bool public_tls_start(GError **error);

/*
 * For HttpServerOptions. It also has a worker look for a renewal, at most once a second, which
 * later connections then get. A renewal that is broken leaves the old certificate in use.
 */
SSL_CTX *public_tls_context(void *unused);
