/* The control plane's admin API, on its Unix socket. These calls run the loop. */
#pragma once

#include "cli/installation.h"

typedef struct {
    bool ready;
    char *progress, *problem; /* may be empty */
    unsigned sandboxes;
    unsigned pool_size, pool_ready;
} AdminStatus;

void admin_status_free(AdminStatus *status);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AdminStatus, admin_status_free)

AdminStatus *admin_status(const Installation *installation, GError **error);

/* Returns a new API key. */
char *admin_create_key(const Installation *installation, const char *tenant, GError **error);

/* Lasts until the node restarts. */
bool admin_resize_pool(const Installation *installation, unsigned size, GError **error);
