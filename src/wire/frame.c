#include "wire/frame.h"

#include <stdlib.h>

#include "wire/channel.h"

static void apply_mask(uint8_t *payload, size_t size, uint32_t mask)
{
    for (size_t i = 0; mask != 0 && i < size; i++)
        payload[i] ^= (uint8_t)(mask >> (8 * (i % sizeof mask)));
}

uint8_t *frame_reserve(Buffer *output, size_t size)
{
    return buffer_reserve(output, FRAME_OVERHEAD + size) + sizeof(FrameHeader);
}

void frame_commit(Buffer *output, FrameHeader header, const uint8_t *seal, bool hide_magic)
{
    uint8_t *frame = output->memory + output->end;
    uint8_t *payload = frame + sizeof header;
    size_t size = FRAME_OVERHEAD + header.size;

    memcpy(frame, &header, sizeof header);
    memcpy(payload + header.size, seal, SEAL_SIZE);
    while (hide_magic && memmem(frame, size, HELLO_MAGIC, strlen(HELLO_MAGIC))) {
        uint32_t mask = arc4random();
        apply_mask(payload, header.size, mask);
        header.mask ^= mask;
        memcpy(frame, &header, sizeof header);
    }
    buffer_commit(output, size);
}

FrameResult frame_take(Buffer *input, const uint8_t *seal, FrameHeader *header, Bytes *payload)
{
    if (buffer_size(input) < sizeof *header)
        return FRAME_PARTIAL;
    uint8_t *frame = input->memory + input->start;
    memcpy(header, frame, sizeof *header);
    if (header->type < FRAME_OPEN || header->type > FRAME_LOST ||
        header->size > CHANNEL_MAX_PAYLOAD)
        return FRAME_BROKEN;
    if (buffer_size(input) < FRAME_OVERHEAD + header->size)
        return FRAME_PARTIAL;

    uint8_t *content = frame + sizeof *header;
    if (memcmp(content + header->size, seal, SEAL_SIZE) != 0)
        return FRAME_BROKEN;
    apply_mask(content, header->size, header->mask);
    *payload = BYTES(content, header->size);
    buffer_consume(input, FRAME_OVERHEAD + header->size);
    return FRAME_WHOLE;
}
