/* Bytes stored once for each tenant: compressed, sealed, and named by their keyed hash. */
#pragma once

#include "node/keyring.h"
#include "node/pins.h"

#define CHUNK_MAX_SIZE (16 * MIB)

/* Stored as it is, little-endian, in manifests. */
typedef struct {
    uint8_t id[DIGEST_SIZE];
    uint32_t stored_size; /* 0 for no chunk */
    uint32_t window;      /* the user's own */
} Chunk;

char *chunk_key(const char *tenant, const Chunk *chunk);
/* Reads the last part of a chunk's key. */
bool chunk_parse_name(const char *name, Chunk *chunk);

/* Pins the chunk, and stores it unless a sound copy exists. Durable after chunks_settle(). */
bool chunk_store(const Keyring *keyring, Pins *pins, Bytes contents, Chunk *chunk, GError **error);
bool chunks_settle(const char *tenant, GError **error);

/* Appends the contents. A missing chunk, like a damaged one, is STATUS_INTERNAL. */
bool chunk_load(const Keyring *keyring, const Chunk *chunk, Buffer *contents, GError **error);

/* Without reading it: whether it is there, has its size, and has not failed to load. */
bool chunk_seems_sound(const char *tenant, const Chunk *chunk);
