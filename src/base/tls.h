/* TLS as a Transport over any other. */
#pragma once

#include <openssl/ssl.h>

#include "base/certificate.h"
#include "base/transport.h"

/* The names of ALPN, each after its length. */
#define ALPN_HTTP1 "\x08http/1.1"
#define ALPN_HTTP2 "\x02h2"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SSL_CTX, SSL_CTX_free)

/*
 * Both take `inner`, and a reference to `context`. Writes wait for the handshake, which has a time
 * limit. A peer that ends without TLS's closing alert, as many do, has simply ended: a protocol on
 * top must frame its own messages.
 */
Transport *tls_transport_accept(Transport *inner, SSL_CTX *context);
/* `name` is a DNS name or an IP address. If the context verifies, the peer must prove it. */
Transport *tls_transport_connect(Transport *inner, SSL_CTX *context, const char *name);
/* The same, offering HTTP/1.1 and perhaps HTTP/2. The server's choice is known once `secured`. */
Transport *tls_transport_connect_http(Transport *inner, SSL_CTX *context, const char *name,
                                      bool offer_http2);
bool tls_chose_http2(const Transport *transport);

/*
 * For either end of a link between Space's own programs: TLS 1.3, and both show a certificate from
 * the authority. A peer that connects must have `peer_name`, unless that is NULL.
 */
SSL_CTX *tls_mutual_context(const char *identity_file, const char *authority_file,
                            const char *peer_name, GError **error);

/* For a web server, offering HTTP/2 and HTTP/1.1. The chain starts with its own certificate. */
SSL_CTX *tls_server_context(Bytes chain_pem, Bytes key_pem, GError **error);
SSL_CTX *tls_server_context_for(const Identity *identity, GError **error);

/* Trusts the authorities in the file, or with NULL those of the system. */
SSL_CTX *tls_client_context(const char *authority_file, GError **error);
/* Trusts anyone: for a peer that the inner transport already identifies, such as a guest's port. */
SSL_CTX *tls_unverified_context(GError **error);
