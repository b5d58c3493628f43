#include "control/e2b/rpc_reader.h"

#include "base/error.h"
#include "control/e2b/protojson.h"

/* Leaves room for the user and the capability within CHANNEL_MAX_PAYLOAD. */
#define MAX_MESSAGE_SIZE (1536 * KIB)
#define MAX_BULK_MESSAGE_SIZE (64 * MIB)
/* What all readers together may hold beyond MAX_MESSAGE_SIZE each. */
#define MAX_BULK_MEMORY (512 * MIB)
/* From this size on, a bulk string is kept out of the JSON tree, where BULK_MARK stands for it. */
#define MIN_BULK_SIZE (64 * KIB)
#define BULK_MARK "*"

static size_t bulk_memory;

void rpc_reader_clear(RpcReader *reader)
{
    bulk_memory -= reader->bulk_memory;
    buffer_clear(&reader->waiting);
}

static bool has_one_message(const RpcReader *reader)
{
    return reader->method->kind != RPC_CLIENT_STREAM;
}

static bool check_size(const RpcMethod *method, size_t size, GError **error)
{
    size_t limit = method->bulk ? MAX_BULK_MESSAGE_SIZE : MAX_MESSAGE_SIZE;
    return size <= limit ||
           fail(error, STATUS_TOO_LARGE, "a message for %s may have %zu KiB at most", method->name,
                limit / KIB);
}

bool rpc_reader_add(RpcReader *reader, Bytes bytes, GError **error)
{
    size_t size = buffer_size(&reader->waiting) + bytes.size;
    if (has_one_message(reader) && !check_size(reader->method, size, error))
        return false;
    if (size > MAX_MESSAGE_SIZE + reader->bulk_memory) {
        size_t more = size - MAX_MESSAGE_SIZE - reader->bulk_memory;
        if (bulk_memory + more > MAX_BULK_MEMORY)
            return fail(error, STATUS_EXHAUSTED, "too many large messages are under way");
        reader->bulk_memory += more;
        bulk_memory += more;
    }
    buffer_append(&reader->waiting, bytes);
    return true;
}

/* Leaves `message` alone if no whole one waits. It is valid until more is added. */
static bool take_message(RpcReader *reader, Bytes *message, GError **error)
{
    Bytes waiting = buffer_bytes(&reader->waiting);
    if (has_one_message(reader) && !reader->whole)
        return true;
    if (reader->method->kind == RPC_UNARY) {
        *message = waiting;
        return true;
    }

    uint32_t size = 0;
    if (waiting.size >= RPC_ENVELOPE_SIZE) {
        if (waiting.data[0] != 0)
            return fail(error, STATUS_UNSUPPORTED, "compressed messages are not supported");
        memcpy(&size, waiting.data + 1, sizeof size);
        size = GUINT32_FROM_BE(size);
        if (!check_size(reader->method, size, error))
            return false;
    }
    if (has_one_message(reader) && waiting.size != RPC_ENVELOPE_SIZE + size)
        return fail(error, STATUS_INVALID, "the body must be exactly one enveloped message");
    if (waiting.size < RPC_ENVELOPE_SIZE + size)
        return !reader->whole || fail(error, STATUS_INVALID, "the body ends within a message");
    *message = BYTES(waiting.data + RPC_ENVELOPE_SIZE, size);
    buffer_consume(&reader->waiting, RPC_ENVELOPE_SIZE + size);
    return true;
}

/* A string that is most of a message covers its middle. One with escapes is left to the parser. */
static Bytes find_bulk(Bytes message)
{
    size_t half = message.size / 2;
    const uint8_t *open = memrchr(message.data, '"', half);
    const uint8_t *close = memchr(message.data + half, '"', message.size - half);
    if (!open || !close)
        return (Bytes){0};
    Bytes text = BYTES(open + 1, (size_t)(close - open - 1));
    return text.size < MIN_BULK_SIZE || memchr(text.data, '\\', text.size) ? (Bytes){0} : text;
}

static json_t *parse_message(RpcReader *reader, Bytes message, GError **error)
{
    Bytes bulk = reader->bulk = reader->method->bulk ? find_bulk(message) : (Bytes){0};
    if (message.size - bulk.size > MAX_MESSAGE_SIZE) {
        fail(error, STATUS_TOO_LARGE, "so large a message must be base64 without escapes");
        return NULL;
    }
    if (!bulk.data)
        return json_parse_object(message, error);

    auto_buffer Buffer rest = {0};
    size_t before = (size_t)(bulk.data - message.data), after = before + bulk.size;
    buffer_append(&rest, BYTES(message.data, before));
    buffer_append(&rest, bytes_of_text(BULK_MARK));
    buffer_append(&rest, BYTES(message.data + after, message.size - after));
    return json_parse_object(buffer_bytes(&rest), error);
}

bool rpc_reader_deliver(RpcReader *reader, Rpc *rpc, bool *delivered, GError **error)
{
    Bytes message = {0};
    if (!take_message(reader, &message, error))
        return false;
    *delivered = message.data;
    if (!*delivered)
        return true;

    reader->count++;
    g_autoptr(json_t) tree = parse_message(reader, message, error);
    if (!tree || !reader->method->request(rpc, tree, error))
        return false;
    if (reader->bulk.data)
        return fail(error, STATUS_INVALID, "only the data may be so long a string");
    if (has_one_message(reader))
        buffer_clear(&reader->waiting);
    return true;
}

bool rpc_reader_done(const RpcReader *reader)
{
    if (has_one_message(reader))
        return reader->count > 0;
    return reader->whole && buffer_size(&reader->waiting) == 0;
}

bool rpc_reader_member_bytes(RpcReader *reader, const json_t *object, const char *key,
                             Buffer *bytes, GError **error)
{
    const char *member = "";
    if (!json_member_text(object, key, &member, error))
        return false;
    Bytes text = bytes_of_text(member);
    if (reader->bulk.data && g_str_equal(member, BULK_MARK)) {
        text = reader->bulk;
        reader->bulk = (Bytes){0};
    }
    return protojson_decode_bytes(text, bytes) ||
           fail(error, STATUS_INVALID, "%s must be base64", key);
}
