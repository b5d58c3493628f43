/*
 * Each tenant has a random data key, kept in the object store under the local key. Only that one
 * record depends on the local key, and it is read anew for each operation.
 */
#pragma once

#include "node/sealed.h"
#include "wire/execution.h"

#define DIGEST_SIZE 32

/* What is derived from one tenant's data key. */
typedef struct {
    char tenant[NAME_SIZE];
    Secret naming, sealing;
} Keyring;

void keyring_clear(Keyring *keyring);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Keyring, keyring_clear)

bool keyring_load_local_key(const char *path, GError **error);

/* STATUS_NOT_FOUND only if the tenant has no objects at all. */
bool keyring_open(const char *tenant, Keyring *keyring, GError **error);
/* The same, but makes the key of a tenant that has no objects. */
bool keyring_ensure(const char *tenant, Keyring *keyring, GError **error);

/* HMAC-SHA-256 under the naming key. */
bool keyring_digest(const Keyring *keyring, Bytes bytes, uint8_t digest[DIGEST_SIZE],
                    GError **error);
