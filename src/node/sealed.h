/* Sealed objects in the object store. */
#pragma once

#include "base/sealed.h"

/* Reads the object into the empty buffer `object`, and then is sealed_open(). */
bool sealed_get(const SealedFormat *format, const Secret *secret, const char *key, Buffer *object,
                Bytes *contents, GError **error);
