/* Puts the members of a tar, compressed or not, into a running sandbox. For workers. */
#pragma once

#include "control/image/source.h"

typedef struct {
    /*
     * The member to copy, or "." for all. Of a folder it is the contents. With a wildcard it is
     * all that lies in the folder before the first one, for E2B's clients send only what matches.
     */
    const char *source;
    /*
     * Made if it is missing. A single file goes into it if it is a folder or ends with a slash, and
     * otherwise becomes it. If relative, it is under the home of `user`.
     */
    const char *destination, *user;
    const char *owner; /* NAME or NAME:GROUP, of the guest; empty is root */
    bool set_mode;     /* else each member keeps its own */
    uint32_t mode;
} UnpackCopy;

/* As a Dockerfile's COPY. It is an error if the archive has no such source. */
bool unpack_copy(const char *sandbox, Source archive, const UnpackCopy *copy, GError **error);

/* As an image's layer, which is no longer compressed: over the root, with owners, attributes and
 * whiteouts. */
bool unpack_layer(const char *sandbox, Source plain, GError **error);
