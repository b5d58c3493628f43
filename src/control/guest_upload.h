/* A guest call that takes data, for straight-line code on a worker: < READY; > DATA... END. */
#pragma once

#include "wire/guest.h"

#include <glib.h>

typedef struct GuestUpload GuestUpload;

GuestUpload *guest_upload_start(const char *sandbox, GuestOp op, const void *request,
                                GError **error);
/* Waits until the guest has room for more. Up to CHANNEL_CHUNK bytes arrive as one message. */
bool guest_upload_send(GuestUpload *upload, Bytes bytes, GError **error);
bool guest_upload_finish(GuestUpload *upload, GError **error);
/* Cancels it, unless it has finished. */
void guest_upload_free(GuestUpload *upload);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(GuestUpload, guest_upload_free)
