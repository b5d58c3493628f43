/* API keys. Only their hashes are stored; a key has 160 random bits, so a plain hash is enough. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* On a worker. Returns the key, which can never be read again. */
char *key_create(const char *tenant, GError **error);
/* On a worker. `key` may be NULL; `tenant` has NAME_SIZE bytes. */
bool key_authenticate(const char *key, char *tenant, GError **error);
