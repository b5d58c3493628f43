/* A place that keeps values, for custody.c. Each call blocks, and may be repeated. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* `tenant` is "" for the installation. An `id` is random, and is given one value in its life. */
typedef struct {
    const char *name; /* as in the settings, and as stored */
    bool (*put)(const char *tenant, const char *id, const char *value, GError **error);
    char *(*get)(const char *tenant, const char *id, GError **error);
    bool (*erase)(const char *tenant, const char *id, GError **error);
    void (*tend)(void); /* may be NULL; called every few seconds */
} BackEnd;

extern const BackEnd database_back_end, vault_back_end;
