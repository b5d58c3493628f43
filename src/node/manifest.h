/* The object that makes a snapshot exist: sealed as a whole, and stored after all that it lists. */
#pragma once

#include "node/archive.h"
#include "node/delta.h"

typedef struct {
    char template[NAME_SIZE];            /* empty if it was stored whole */
    uint8_t template_build[DIGEST_SIZE]; /* the digest of its devices */
    GBytes *info;
    Chunk devices;
    Delta memory, disk;
} Manifest;

void manifest_clear(Manifest *manifest);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Manifest, manifest_clear)

char *manifest_key(ArchiveName name);

bool manifest_save(const Keyring *keyring, const char *key, const Manifest *manifest,
                   GError **error);
/* Fills a zeroed manifest. Fails as sealed_get() does. */
bool manifest_load(const Keyring *keyring, const char *key, Manifest *manifest, GError **error);

/* Every Chunk that it lists. */
GArray *manifest_chunks(const Manifest *manifest);
