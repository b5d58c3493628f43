/* The pieces of blobs in the object store: each compressed, and sealed under its tenant's key. */
#pragma once

#include <glib.h>

#include "wire/node.h"

/* On a worker: one of the NODE_BLOB ops. The reply is appended. */
bool blob_serve(NodeOp op, Bytes payload, Buffer *reply, GError **error);
