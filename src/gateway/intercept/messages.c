#include "gateway/intercept/messages.h"

#include "base/error.h"

#define ENVELOPE_HEADER_SIZE 5
#define ENVELOPE_COMPRESSED 0x01

/* In the first byte of a WebSocket frame. */
#define FRAME_FINAL 0x80
#define FRAME_EXTENSIONS 0x70
#define FRAME_OPCODE 0x0f
#define FRAME_CONTROL 0x08
#define OPCODE_CONTINUATION 0
/* In its second. */
#define FRAME_MASKED 0x80
#define SIZE_IN_TWO_BYTES 126
#define SIZE_IN_EIGHT_BYTES 127

static uint64_t read_big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t number = 0;
    for (size_t i = 0; i < count; i++)
        number = number << 8 | bytes[i];
    return number;
}

static size_t extra_size_bytes(uint8_t second)
{
    if (second == SIZE_IN_EIGHT_BYTES)
        return 8;
    return second == SIZE_IN_TWO_BYTES ? 2 : 0;
}

static bool header_is_whole(const Messages *messages)
{
    if (messages->kind == MESSAGES_ENVELOPES)
        return messages->header_size == ENVELOPE_HEADER_SIZE;
    return messages->header_size >= 2 &&
           messages->header_size == 2 + extra_size_bytes(messages->header[1]);
}

static void write_data_header(Messages *messages, uint8_t final, uint64_t size, Buffer *output)
{
    uint8_t header[sizeof messages->header] = {final | messages->opcode, (uint8_t)size};
    if (size >= SIZE_IN_TWO_BYTES)
        header[1] = size > UINT16_MAX ? SIZE_IN_EIGHT_BYTES : SIZE_IN_TWO_BYTES;
    size_t extra = extra_size_bytes(header[1]);
    for (size_t i = extra; i > 0; i--, size >>= 8)
        header[1 + i] = (uint8_t)size;
    buffer_append(output, BYTES(header, 2 + extra));
    messages->opcode = OPCODE_CONTINUATION;
}

static bool begin_envelope(Messages *messages, Buffer *output, GError **error)
{
    if (messages->header[0] & ENVELOPE_COMPRESSED)
        return fail(error, STATUS_UNSUPPORTED, "a compressed message cannot be masked");
    messages->unread = read_big_endian(messages->header + 1, ENVELOPE_HEADER_SIZE - 1);
    buffer_append(output, BYTES(messages->header, messages->header_size));
    return true;
}

static bool begin_frame(Messages *messages, Buffer *output, GError **error)
{
    uint8_t first = messages->header[0], second = messages->header[1];
    size_t extra = extra_size_bytes(second);
    messages->unread = extra ? read_big_endian(messages->header + 2, extra) : second;
    if ((first & FRAME_EXTENSIONS) || (second & FRAME_MASKED) || messages->unread > INT64_MAX)
        return fail(error, STATUS_INVALID, "a WebSocket frame is compressed or malformed");
    if (first & FRAME_CONTROL) {
        buffer_append(output, BYTES(messages->header, messages->header_size));
        return true;
    }
    if ((first & FRAME_OPCODE) != OPCODE_CONTINUATION)
        messages->opcode = first & FRAME_OPCODE;
    /* The last fragment also carries what the earlier ones held back. */
    if (first & FRAME_FINAL)
        write_data_header(messages, FRAME_FINAL,
                          buffer_size(&messages->message.held) + messages->unread, output);
    return true;
}

/* How much of a fragment is decided is known only afterwards, so each piece gets its own frame. */
static void pass_fragment(Messages *messages, Bytes piece, Buffer *output)
{
    auto_buffer Buffer decided = {0};
    mask_stream(messages->mask, &messages->message, piece, false, &decided);
    if (buffer_size(&decided) > 0)
        write_data_header(messages, 0, buffer_size(&decided), output);
    buffer_append(output, buffer_bytes(&decided));
}

static void pass_payload(Messages *messages, Bytes piece, Buffer *output)
{
    uint8_t flags = messages->kind == MESSAGES_WEBSOCKET ? messages->header[0] : FRAME_FINAL;
    messages->unread -= piece.size;
    bool last = messages->unread == 0;
    if (flags & FRAME_CONTROL)
        mask_stream(messages->mask, &messages->control, piece, last, output);
    else if (flags & FRAME_FINAL)
        mask_stream(messages->mask, &messages->message, piece, last, output);
    else
        pass_fragment(messages, piece, output);
    if (last)
        messages->header_size = 0;
}

bool messages_mask(Messages *messages, Bytes input, Buffer *output, GError **error)
{
    if (messages->kind == MESSAGES_ONE) {
        mask_stream(messages->mask, &messages->message, input, false, output);
        return true;
    }
    while (input.size > 0) {
        if (!header_is_whole(messages)) {
            messages->header[messages->header_size++] = input.data[0];
            input = bytes_after(input, 1);
            if (!header_is_whole(messages))
                continue;
            bool enveloped = messages->kind == MESSAGES_ENVELOPES;
            if (!(enveloped ? begin_envelope : begin_frame)(messages, output, error))
                return false;
        }
        size_t size = MIN(input.size, messages->unread);
        pass_payload(messages, BYTES(input.data, size), output);
        input = bytes_after(input, size);
    }
    return true;
}

/* A frame that was cut off stays so: what it held back is more likely a secret than not. */
void messages_end(Messages *messages, Buffer *output)
{
    if (messages->kind == MESSAGES_ONE)
        mask_stream(messages->mask, &messages->message, NO_BYTES, true, output);
}

void messages_clear(Messages *messages)
{
    mask_stream_clear(&messages->message);
    mask_stream_clear(&messages->control);
}
