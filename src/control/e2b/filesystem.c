/* The service filesystem.Filesystem. */
#include "base/error.h"
#include "control/e2b/entry.h"
#include "control/e2b/protojson.h"
#include "control/e2b/reply.h"
#include "control/e2b/rpc.h"

/* Where an empty path would mean the user's home, a client has forgotten something. */
static bool read_required_path(const json_t *message, const char *key, const char **path,
                               GError **error)
{
    if (!json_member_text(message, key, path, error))
        return false;
    return (*path && **path) || fail(error, STATUS_INVALID, "%s is required", key);
}

static bool call_with_path(Rpc *rpc, GuestOp op, const json_t *message, GError **error)
{
    GuestPath request = {.user = rpc_user(rpc)};
    return json_member_text(message, "path", &request.path, error) && rpc_call(rpc, op, &request);
}

static bool request_stat(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_path(rpc, GUEST_FILE_STAT, message, error);
}

static bool request_make_dir(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_path(rpc, GUEST_FILE_MAKE_DIR, message, error);
}

static bool request_remove(Rpc *rpc, const json_t *message, GError **error)
{
    GuestPath request = {.user = rpc_user(rpc)};
    return read_required_path(message, "path", &request.path, error) &&
           rpc_call(rpc, GUEST_FILE_REMOVE, &request);
}

static bool request_move(Rpc *rpc, const json_t *message, GError **error)
{
    GuestMove move = {.user = rpc_user(rpc)};
    return read_required_path(message, "source", &move.path, error) &&
           read_required_path(message, "destination", &move.destination, error) &&
           rpc_call(rpc, GUEST_FILE_MOVE, &move);
}

static bool request_list(Rpc *rpc, const json_t *message, GError **error)
{
    GuestList list = {.user = rpc_user(rpc)};
    if (!json_member_text(message, "path", &list.path, error) ||
        !protojson_member_uint32(message, "depth", UINT32_MAX, &list.depth, error))
        return false;
    list.depth = MAX(list.depth, 1);
    return rpc_call(rpc, GUEST_FILE_LIST, &list);
}

/* Takes `value`, which is NULL if the guest's bytes for it were garbled. */
static bool send_member(Rpc *rpc, const char *key, json_t *value, GError **error)
{
    if (!value)
        return reply_fail_garbled(error);
    rpc_send(rpc, json_pack("{s:o}", key, value));
    return true;
}

static bool send_entry(Rpc *rpc, Bytes reply, GError **error)
{
    return send_member(rpc, "entry", entry_describe(reply), error);
}

static bool call_with_watch(Rpc *rpc, GuestOp op, const json_t *message, GError **error)
{
    GuestWatch watch = {.user = rpc_user(rpc)};
    const char *entries = protojson_key(message, "includeEntry", "include_entry");
    const char *mounts = protojson_key(message, "allowNetworkMounts", "allow_network_mounts");
    return json_member_text(message, "path", &watch.path, error) &&
           json_member_flag(message, "recursive", &watch.recursive, error) &&
           json_member_flag(message, entries, &watch.with_entries, error) &&
           json_member_flag(message, mounts, &watch.network_mounts, error) &&
           rpc_call(rpc, op, &watch);
}

static bool request_watch(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_watch(rpc, GUEST_WATCH_START, message, error);
}

static bool request_create_watcher(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_watch(rpc, GUEST_WATCH_CREATE, message, error);
}

static json_t *describe_event(Bytes payload)
{
    static const char *const types[] = {
        [GUEST_EVENT_CREATE] = "EVENT_TYPE_CREATE", [GUEST_EVENT_WRITE] = "EVENT_TYPE_WRITE",
        [GUEST_EVENT_REMOVE] = "EVENT_TYPE_REMOVE", [GUEST_EVENT_RENAME] = "EVENT_TYPE_RENAME",
        [GUEST_EVENT_CHMOD] = "EVENT_TYPE_CHMOD",
    };
    GuestEvent event;
    if (!message_decode(&guest_event_schema, payload, &event) ||
        event.kind >= G_N_ELEMENTS(types) || !types[event.kind])
        return NULL;
    json_t *entry = event.entry.size > 0 ? entry_describe(event.entry) : NULL;
    if (event.entry.size > 0 && !entry)
        return NULL;
    return json_pack("{s:o, s:s, s:o*}", "name", json_text(event.name), "type", types[event.kind],
                     "entry", entry);
}

static void send_watch_start(Rpc *rpc, const GuestFeed *feed)
{
    rpc_send(rpc, json_pack("{s:{}}", "start"));
}

static bool send_event(Rpc *rpc, uint8_t tag, Bytes payload, GError **error)
{
    return send_member(rpc, "filesystem", tag == TAG_ITEM ? describe_event(payload) : NULL, error);
}

static bool send_watcher(Rpc *rpc, Bytes reply, GError **error)
{
    GuestWatcher watcher;
    if (!message_decode(&guest_watcher_schema, reply, &watcher))
        return reply_fail_garbled(error);
    return send_member(rpc, "watcherId", json_sprintf("%" G_GUINT64_FORMAT, watcher.id), error);
}

static bool call_with_watcher(Rpc *rpc, GuestOp op, const json_t *message, GError **error)
{
    const char *id = "";
    GuestWatcher watcher;
    if (!json_member_text(message, protojson_key(message, "watcherId", "watcher_id"), &id, error))
        return false;
    if (!g_ascii_string_to_unsigned(id, 10, 0, UINT64_MAX, &watcher.id, NULL))
        return fail(error, STATUS_NOT_FOUND, "there is no watcher \"%s\"", id);
    return rpc_call(rpc, op, &watcher);
}

static bool request_events(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_watcher(rpc, GUEST_WATCH_POLL, message, error);
}

static bool request_remove_watcher(Rpc *rpc, const json_t *message, GError **error)
{
    return call_with_watcher(rpc, GUEST_WATCH_REMOVE, message, error);
}

const RpcMethod filesystem_methods[] = {
    {"Stat", RPC_UNARY, request_stat, send_entry},
    {"ListDir", RPC_UNARY, request_list, .list = "entries", .item = entry_describe},
    {"MakeDir", RPC_UNARY, request_make_dir, send_entry},
    {"Move", RPC_UNARY, request_move, send_entry},
    {"Remove", RPC_UNARY, request_remove},
    {"WatchDir", RPC_SERVER_STREAM, request_watch, .ready = send_watch_start, .event = send_event,
     .keepalive = "{\"keepalive\":{}}"},
    {"CreateWatcher", RPC_UNARY, request_create_watcher, send_watcher},
    {"GetWatcherEvents", RPC_UNARY, request_events, .list = "events", .item = describe_event},
    {"RemoveWatcher", RPC_UNARY, request_remove_watcher},
    {0},
};
