#include "base/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "base/error.h"

/* AES-128-GCM is the fastest where the CPU has AES instructions. */
#define TLS13_CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
/* Those that HTTP/2 allows. */
#define TLS12_SERVER_CIPHERS "ECDHE+AESGCM+AES128:ECDHE+AESGCM:ECDHE+CHACHA20"

static SSL_CTX *context_new(int oldest_version, GError **error)
{
    ERR_clear_error();
    g_autoptr(SSL_CTX) context = SSL_CTX_new(TLS_method());
    if (!context || !SSL_CTX_set_min_proto_version(context, oldest_version) ||
        !SSL_CTX_set_ciphersuites(context, TLS13_CIPHERS)) {
        fail_openssl(error, "cannot set up TLS");
        return NULL;
    }
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE |
                                     SSL_OP_PRIORITIZE_CHACHA);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    return g_steal_pointer(&context);
}

static bool use_identity(SSL_CTX *context, const Identity *identity, GError **error)
{
    if (!SSL_CTX_use_cert_and_key(context, identity->certificate, identity->key, NULL, 1))
        return fail_openssl(error, "cannot use the certificate with its key");
    return true;
}

static bool trust(SSL_CTX *context, const char *authority_file, GError **error)
{
    if (!(authority_file ? SSL_CTX_load_verify_file(context, authority_file)
                         : SSL_CTX_set_default_verify_paths(context)))
        return fail_openssl(error, "cannot read the authorities of %s",
                            authority_file ? authority_file : "the system");
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    X509_VERIFY_PARAM_set_hostflags(SSL_CTX_get0_param(context),
                                    X509_CHECK_FLAG_NEVER_CHECK_SUBJECT |
                                        X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return true;
}

SSL_CTX *tls_mutual_context(const char *identity_file, const char *authority_file,
                            const char *peer_name, GError **error)
{
    g_autoptr(Identity) identity = identity_load(identity_file, error);
    g_autoptr(SSL_CTX) context = identity ? context_new(TLS1_3_VERSION, error) : NULL;
    if (!context || !use_identity(context, identity, error) ||
        !trust(context, authority_file, error))
        return NULL;
    if (peer_name && !X509_VERIFY_PARAM_set1_host(SSL_CTX_get0_param(context), peer_name, 0)) {
        fail_openssl(error, "cannot require the name %s", peer_name);
        return NULL;
    }
    SSL_CTX_set_num_tickets(context, 0);
    return g_steal_pointer(&context);
}

static int select_protocol(SSL *ssl, const uint8_t **chosen, uint8_t *chosen_size,
                           const uint8_t *offered, unsigned offered_size, void *data)
{
    static const uint8_t ours[] = ALPN_HTTP2 ALPN_HTTP1;
    return SSL_select_next_proto((uint8_t **)chosen, chosen_size, ours, sizeof ours - 1, offered,
                                 offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_ALERT_FATAL;
}

SSL_CTX *tls_server_context_for(const Identity *identity, GError **error)
{
    g_autoptr(SSL_CTX) context = context_new(TLS1_2_VERSION, error);
    if (!context || !use_identity(context, identity, error))
        return NULL;
    if (!SSL_CTX_set_cipher_list(context, TLS12_SERVER_CIPHERS)) {
        fail_openssl(error, "cannot choose ciphers");
        return NULL;
    }
    SSL_CTX_set_alpn_select_cb(context, select_protocol, NULL);
    return g_steal_pointer(&context);
}

static bool add_rest_of_chain(SSL_CTX *context, BIO *chain, GError **error)
{
    for (;;) {
        g_autoptr(X509) certificate = PEM_read_bio_X509(chain, NULL, NULL, NULL);
        if (!certificate && ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE) {
            ERR_clear_error();
            return true;
        }
        if (!certificate || !SSL_CTX_add1_chain_cert(context, certificate))
            return fail_openssl(error, "cannot read the certificate's chain");
    }
}

SSL_CTX *tls_server_context(Bytes chain_pem, Bytes key_pem, GError **error)
{
    g_autoptr(BIO) chain = BIO_new_mem_buf(chain_pem.data, (int)chain_pem.size);
    g_autoptr(X509) certificate = PEM_read_bio_X509(chain, NULL, NULL, NULL);
    if (!certificate) {
        fail_openssl(error, "found no certificate in PEM form");
        return NULL;
    }
    g_autoptr(EVP_PKEY) key = key_from_pem(key_pem, error);
    g_autoptr(SSL_CTX) context =
        key ? tls_server_context_for(&(Identity){key, certificate}, error) : NULL;
    return context && add_rest_of_chain(context, chain, error) ? g_steal_pointer(&context) : NULL;
}

SSL_CTX *tls_client_context(const char *authority_file, GError **error)
{
    g_autoptr(SSL_CTX) context = context_new(TLS1_2_VERSION, error);
    return context && trust(context, authority_file, error) ? g_steal_pointer(&context) : NULL;
}

SSL_CTX *tls_unverified_context(GError **error)
{
    return context_new(TLS1_2_VERSION, error);
}
