/* Reads a multipart/form-data body as it arrives, in constant memory. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "base/buffer.h"

/* Each may fail, which ends the reading with its error. None may free the reader. */
typedef struct {
    /* `filename` is NULL if the part has none. Both are decoded, and need not be UTF-8. */
    bool (*begin)(const char *name, const char *filename, void *data, GError **error);
    bool (*content)(Bytes bytes, void *data, GError **error);
    bool (*end)(void *data, GError **error);
} MultipartHandler;

typedef struct Multipart Multipart;

/* `content_type` is the header's whole value, which names the boundary. */
Multipart *multipart_new(const char *content_type, const MultipartHandler *handler, void *data,
                         GError **error);
void multipart_free(Multipart *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Multipart, multipart_free)

/* After a failure, only free the reader. */
bool multipart_push(Multipart *reader, Bytes bytes, GError **error);
/* At the end of the body: fails if the closing boundary has not come. */
bool multipart_finish(const Multipart *reader, GError **error);
