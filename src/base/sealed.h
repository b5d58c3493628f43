/*
 * The envelope of every stored object: a magic number, a version, a random nonce, the contents
 * under AES-256-GCM, and the tag. The tag also covers the header and the object's key in the store,
 * so no object can stand in for another.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

#define SECRET_SIZE 32
#define SEALED_OVERHEAD 36

typedef struct {
    uint8_t bytes[SECRET_SIZE];
} Secret;

void secret_clear(Secret *secret);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Secret, secret_clear)

/* From a file of exactly SECRET_SIZE bytes. */
bool secret_load(const char *path, Secret *secret, GError **error);

/* These wipe before they free. */
void secret_text_free(char *text);
void secret_text_clear(char **text);
void secret_buffer_clear(Buffer *buffer);
#define auto_secret __attribute__((cleanup(secret_text_clear)))
#define auto_secret_buffer __attribute__((cleanup(secret_buffer_clear)))

typedef struct {
    char magic[4];
    uint32_t version;
    size_t max_size; /* of the contents */
} SealedFormat;

/* Fills the empty buffer `object`. */
bool sealed_make(const SealedFormat *format, const Secret *secret, const char *key, Bytes contents,
                 Buffer *object, GError **error);

/*
 * Verifies the object, and decrypts it within its buffer, from which `contents` borrows.
 * Damage is STATUS_INTERNAL, and a later version STATUS_UNSUPPORTED.
 */
bool sealed_open(const SealedFormat *format, const Secret *secret, const char *key, Buffer *object,
                 Bytes *contents, GError **error);

/* The error for contents that make no sense. */
bool sealed_fail_damaged(GError **error, const char *key);
