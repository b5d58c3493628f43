/* What every part of the control plane shares. Set once, before the loop runs. */
#pragma once

#include <openssl/types.h>

#include "base/config.h"
#include "base/workers.h"

typedef struct {
    const Config *config;
    /* <domain>:<port>, as clients must write it. */
    const char *public_domain;
    /* The listener's own address, as text. */
    const char *listen_address;
    EVP_PKEY *signing_key; /* of capabilities */
    /* For work that waits only on the database. */
    Workers *queries;
    /* For work that waits on a node. */
    Workers *operations;
    /* For work that waits on a guest, which may never answer. */
    Workers *guest_queries;
    /* For work that waits on object storage. */
    Workers *transfers;
    /* For work that waits there on a few pieces of blobs at most. */
    Workers *blobs;
} Control;

extern Control control;
