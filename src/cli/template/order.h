/* What `space template build` is told, as the requests and files that the API takes. */
#pragma once

#include "cli/reply.h"
#include "cli/template/pack.h"

/* Each may be NULL or 0. */
typedef struct {
    char *dockerfile, *target, **arguments;
    char *image, *archive, *template, *login;
    char *start, *ready, **tags;
    int cpus, memory_mib, disk_mib;
    gboolean no_cache, bare;
} BuildOptions;

bool build_options_given(const BuildOptions *options);
void build_options_clear(BuildOptions *options);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(BuildOptions, build_options_clear)

typedef struct {
    json_t *request, *recipe;
    GPtrArray *packs;
} Order;

/* `folder` is the context, or NULL. Reads the password for `login` from standard input. */
bool order_make(Order *order, const char *name, const char *folder, const BuildOptions *options,
                GError **error);
void order_clear(Order *order);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Order, order_clear)
