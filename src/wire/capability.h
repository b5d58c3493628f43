/*
 * The control plane's signed word that a request may reach one execution for one purpose. The
 * receiver holds only the public key, and decides with no remote call.
 */
#pragma once

#include "base/certificate.h"
#include "wire/guest.h"

#define CAPABILITY_VERSION 1
#define CAPABILITY_LIFETIME_MS 120000
#define CAPABILITY_SKEW_MS 15000
#define CAPABILITY_KEY_SIZE 32

typedef enum {
    PROTOCOL_NONE,
    PROTOCOL_HTTP,
    PROTOCOL_HTTPS,
} PortProtocol;

typedef struct {
    uint32_t purpose;
    uint32_t port, protocol; /* for PURPOSE_PORT */
} Access;

typedef struct {
    uint32_t version;
    Execution execution; /* its node is the placement */
    Access access;
    int64_t issued_ms;
} Capability;

/* The private or the public half of an Ed25519 key, from a PEM file. */
EVP_PKEY *capability_key_load(const char *path, bool private_half, GError **error);

/* Appends the signed capability to `signed_form`, and returns all that it then holds. */
Bytes capability_sign(EVP_PKEY *key, const Execution *execution, Access access, int64_t now,
                      Buffer *signed_form);

/* Remembers recent signatures, as most requests repeat one. For one thread. */
typedef struct Verifier Verifier;

/* Takes the key. */
Verifier *verifier_new(EVP_PKEY *key);
void verifier_free(Verifier *verifier);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Verifier, verifier_free)

/* Checks signature, age and access; any fault is STATUS_DENY. */
bool capability_verify(Verifier *verifier, Bytes signed_form, Access wanted, int64_t now,
                       Capability *capability, GError **error);

/* STATUS_REFRESH_ROUTE for another execution of the same sandbox, and STATUS_DENY for another. */
bool capability_match(const Capability *capability, const Execution *recorded, GError **error);
