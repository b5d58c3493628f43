/* What a client needs to reach the public API. */
#pragma once

#include "cli/installation.h"

typedef struct {
    char *api_url, *sandbox_url;
    char *key;
    char *domain;         /* with the port; NULL if from the environment */
    char *authority_file; /* whom to trust; NULL for the system's authorities */
} Access;

/* Needs root. The URLs are https if `tls` is set or the listener is not on loopback. */
Access *access_from_installation(const Installation *installation, bool tls, GError **error);
/* The same, for the installation in `dir`. */
Access *access_from_dir(const char *dir, bool tls, GError **error);

/* From the variables that `space env` prints; NULL unless E2B_API_URL and E2B_API_KEY are set. */
Access *access_from_environment(void);

void access_free(Access *access);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Access, access_free)
