/* What every part of the node shares. Set once, before the loop runs. */
#pragma once

#include "base/config.h"
#include "base/layout.h"
#include "base/workers.h"
#include "wire/capability.h"

/* Within the volume. Each holds one folder for each of its kind, named by its ID. */
#define TEMPLATES_DIR VOLUME_DIR "/templates"
#define LAYERS_DIR VOLUME_DIR "/layers"
#define SANDBOXES_DIR VOLUME_DIR "/sandboxes"
#define JAILS_DIR VOLUME_DIR "/jails"

typedef struct {
    const Config *config;
    const char *runtime, *image;
    bool kvm;
    uint8_t capability_key[CAPABILITY_KEY_SIZE];
    Verifier *verifier; /* the loop's */
    Workers *workers;
    Workers *transfers; /* for uploads, which take long */
} Node;

extern Node node;
