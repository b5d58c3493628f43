#include "node/blob.h"

#include <inttypes.h>

#include "base/error.h"
#include "node/archive_collector.h"
#include "node/archive_layout.h"
#include "node/keyring.h"
#include "node/objects.h"
#include "node/packing.h"
#include "wire/blob.h"

#define PIECE_KEY "%s/%" PRIx64

static const SealedFormat format = {{'S', 'P', 'B', 'L'}, 1, PACKED_MAX_SIZE(BLOB_PIECE_SIZE)};

static bool put(const BlobRequest *request, const char *key, GError **error)
{
    g_auto(Keyring) keyring = {0};
    auto_buffer Buffer packed = {0}, object = {0};
    if (request->data.size > BLOB_PIECE_SIZE)
        return fail(error, STATUS_TOO_LARGE, "a piece cannot hold %zu bytes", request->data.size);
    return keyring_ensure(request->tenant, &keyring, error) &&
           packing_pack(request->data, &packed, error) &&
           sealed_make(&format, &keyring.sealing, key, buffer_bytes(&packed), &object, error) &&
           objects_put(key, buffer_bytes(&object), OBJECT_DURABLE, error);
}

static bool get(const BlobRequest *request, const char *key, Buffer *contents, GError **error)
{
    g_auto(Keyring) keyring = {0};
    auto_buffer Buffer object = {0};
    Bytes packed;
    return keyring_open(request->tenant, &keyring, error) &&
           sealed_get(&format, &keyring.sealing, key, &object, &packed, error) &&
           (packing_unpack(packed, BLOB_PIECE_SIZE, contents) || sealed_fail_damaged(error, key));
}

static bool remove_if_there(const char *key, GError **error)
{
    g_autoptr(GError) failure = NULL;
    if (objects_remove(key, OBJECT_BATCHED, &failure) || error_status(failure) == STATUS_NOT_FOUND)
        return true;
    g_propagate_error(error, g_steal_pointer(&failure));
    return false;
}

static bool remove_pieces(const char *prefix, Bytes pieces, GError **error)
{
    for (size_t at = 0; at + sizeof(uint64_t) <= pieces.size; at += sizeof(uint64_t)) {
        uint64_t piece;
        memcpy(&piece, pieces.data + at, sizeof piece);
        g_autofree char *key = g_strdup_printf(PIECE_KEY, prefix, piece);
        if (!remove_if_there(key, error))
            return false;
    }
    return true;
}

static bool remove_all(const char *prefix, GError **error)
{
    g_autoptr(Listing) listing = objects_list(prefix);
    for (const char *name; (name = listing_next(listing));) {
        g_autofree char *key = g_strconcat(prefix, "/", name, NULL);
        if (!remove_if_there(key, error))
            return false;
    }
    /* It also tidies away the folder that is now empty. */
    collector_wake();
    return listing_succeeded(listing, error);
}

bool blob_serve(NodeOp op, Bytes payload, Buffer *reply, GError **error)
{
    BlobRequest request;
    if (!message_decode(&blob_request_schema, payload, &request))
        return fail(error, STATUS_UNSUPPORTED, "the node cannot read the request");
    if (!name_is_valid(request.tenant) || !name_is_valid(request.blob))
        return fail(error, STATUS_INVALID, "that is not the name of a blob");

    g_autofree char *prefix = g_strdup_printf(BLOB_PREFIX, request.tenant, request.blob);
    g_autofree char *key = g_strdup_printf(PIECE_KEY, prefix, request.piece);
    if (op == NODE_BLOB_PUT)
        return put(&request, key, error);
    if (op == NODE_BLOB_GET)
        return get(&request, key, reply, error);
    return (request.data.size > 0 ? remove_pieces(prefix, request.data, error)
                                  : remove_all(prefix, error)) &&
           objects_settle(prefix, error);
}
