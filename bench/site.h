/* The installation under measurement. */
#pragma once

#include "bench/client.h"
#include "bench/stock.h"

typedef struct {
    char *temporary_dir; /* NULL for an installation that was there before */
    Installation *installation;
    unsigned usual_pool_size, pool_size;
    Client *client;
    Stock *stock; /* NULL until site_stock() */
} Site;

/* An installation that runs already. */
Site *site_join(const char *dir, GError **error);
/* A temporary one on loopback, with `settings` as its space.conf. */
Site *site_start(const char *settings, GError **error);
/* Purges a temporary installation, and says so if that fails. */
void site_free(Site *site);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Site, site_free)

bool site_resize_pool(Site *site, unsigned size, GError **error);
/* Waits until the pool is full, and so the node at rest. */
bool site_settle(Site *site, GError **error);
/* Kills the client's sandboxes and gives the pool its usual size, even after a signal to end. */
bool site_reset(Site *site, GError **error);

/* The same guest in stock QEMU, made on first use. */
const Stock *site_stock(Site *site, GError **error);

/* A new, empty folder on a real disk. */
char *site_make_folder(GError **error);
