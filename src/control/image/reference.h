/* The name of an image in a registry, as Docker reads it: [HOST[:PORT]/]NAME[:TAG][@DIGEST]. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    char *registry; /* HOST[:PORT], in lower case */
    char *repository;
    char *version; /* the digest, or else the tag */
    bool pinned;   /* by a digest */
} Reference;

/* Docker Hub's images, with or without its name, come from `default_registry`. */
bool reference_parse(const char *text, const char *default_registry, Reference *reference,
                     GError **error);
void reference_clear(Reference *reference);
