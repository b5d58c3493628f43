/* The options of E2B's create call. Each works, or is refused by name. */
#pragma once

#include <jansson.h>

#include "control/store.h"

typedef struct {
    Sandbox wish; /* borrows from the body and from the buffers here */
    char *origin, *network;
    json_t *policy; /* the settings that the options stand for */
    Buffer environment, metadata, https_ports, mounts;
} CreateOptions;

/* A template's or snapshot's name without E2B's tag for the only version that one has here. */
char *e2b_untagged(const char *name);

/* Reads all but the timeout. */
bool create_options_read(const char *tenant, const json_t *body, CreateOptions *options,
                         GError **error);
void create_options_clear(CreateOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CreateOptions, create_options_clear)
