/* Certificate authorities and what they issue. All keys are EC P-256. Usable from any thread. */
#pragma once

#include <glib.h>
#include <openssl/x509.h>
#include <stdbool.h>

#include "base/buffer.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(BIO, BIO_free_all)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EVP_PKEY, EVP_PKEY_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(X509, X509_free)

typedef struct {
    EVP_PKEY *key;
    X509 *certificate;
} Identity;

void identity_free(Identity *identity);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Identity, identity_free)

/*
 * Lists of names end with NULL. A name is an IP address or a DNS name.
 *
 * An authority with `permitted` can vouch only for those addresses, those DNS names and the names
 * below them; NULL permits all. `title` is what a person sees in a list of authorities.
 */
Identity *identity_new_authority(const char *title, const char *const *permitted, unsigned days,
                                 GError **error);
/* For both a server and a client. A DNS name may start with "*.". */
Identity *identity_issue(const Identity *authority, const char *const *names, unsigned days,
                         GError **error);

/* The file holds the key and the certificate as PEM. Saving is atomic and durable, mode 0600. */
Identity *identity_load(const char *path, GError **error);
bool identity_save(const Identity *identity, const char *path, GError **error);
/* Only the certificate, mode 0644. */
bool identity_save_certificate(const Identity *identity, const char *path, GError **error);

/* To DER and back. */
bool identity_encode(const Identity *identity, Buffer *certificate, Buffer *key, GError **error);
Identity *identity_decode(Bytes certificate, Bytes key, GError **error);

/* The first private key in PEM text, which must not need a passphrase. */
EVP_PKEY *key_from_pem(Bytes pem, GError **error);
