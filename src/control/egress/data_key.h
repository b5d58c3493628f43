/*
 * Encryption of what the database keeps secret. Each tenant has a data key, and the installation
 * ("") has one; the database holds them wrapped. Only this module knows by what.
 */
#pragma once

#include "base/sealed.h"

#define MAX_SECRET_SIZE (32 * KIB)

bool data_key_start(const char *wrapping_key_file, GError **error);

/* On a worker. What is sealed opens only for the same tenant and `label`. */
bool data_key_seal(const char *tenant, const char *label, const char *text, Buffer *sealed,
                   GError **error);
/* The result is for auto_secret. */
char *data_key_open(const char *tenant, const char *label, Bytes sealed, GError **error);
