/* Where the parts of an image come from: a registry, or an archive. Nothing here verifies them. */
#pragma once

#include "control/image/image.h"
#include "control/json.h"

typedef struct {
    const char *digest; /* checked for its form. Only the parts of a `docker save` have none */
    const char *file;   /* and only they have this */
    uint64_t size;      /* 0 if it is not known */
    bool manifest;
} Descriptor;

typedef struct Origin Origin;

struct Origin {
    json_t *top; /* a manifest, or an index of them */
    /* The source lasts until the next call, and is read once and in order. */
    bool (*open)(Origin *origin, const Descriptor *part, Source *source, GError **error);
    void (*free)(Origin *origin);
};

Origin *registry_open(const char *reference, const RegistryLogin *login,
                      const atomic_bool *abandoned, GError **error);
Origin *bundle_open(Source archive, const char *tag, GError **error);

/* Reads and verifies a part that is JSON. Unless NULL, `digest` gets that of its text. */
json_t *origin_read_json(Source source, const char *expected, char **digest, GError **error);
