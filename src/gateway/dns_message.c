#include "gateway/dns_message.h"

#include <arpa/nameser.h>

#include "gateway/reader.h"

/* What fits any path without fragments. */
#define MAX_DATAGRAM 1232
#define ID_SIZE 2

/* Within the header. */
#define FLAGS 2
#define FLAG_REPLY 0x80
#define FLAG_OPCODE 0x78
#define FLAG_TRUNCATED 0x02
#define FLAG_RECURSION_DESIRED 0x01
#define CODE 3
#define CODE_MASK 0x0f
#define CODE_RECURSION_AVAILABLE 0x80
#define ANSWER_COUNT 6

static void read_name(Reader *reader, char name[HOST_SIZE])
{
    auto_buffer Buffer text = {0};
    bool plain = true;
    for (Reader label; (label = reader_part(reader, 1)).rest.size > 0;) {
        reader->failed |= label.rest.size > NS_MAXLABEL;
        plain &= !memchr(label.rest.data, '.', label.rest.size);
        buffer_append(&text, label.rest);
        buffer_append(&text, bytes_of_text("."));
    }
    host_normalise(plain ? buffer_bytes(&text) : NO_BYTES, name);
}

bool dns_query_read(Bytes message, DnsQuery *query)
{
    Reader reader = {message};
    reader_take(&reader, ID_SIZE);
    bool standard = !(reader_number(&reader, 2) >> 8 & (FLAG_REPLY | FLAG_OPCODE));
    bool single = reader_number(&reader, 2) == 1;
    reader_take(&reader, NS_HFIXEDSZ - ANSWER_COUNT);
    read_name(&reader, query->name);
    query->type = (uint16_t)reader_number(&reader, 2);
    bool internet = reader_number(&reader, 2) == ns_c_in;
    query->start_size = message.size - reader.rest.size;
    if (reader.failed || !standard || !single || !internet ||
        query->start_size > sizeof query->start)
        return false;
    memcpy(query->start, message.data, query->start_size);

    bool extended = reader_number(&reader, 1) == 0 && reader_number(&reader, 2) == ns_t_opt;
    size_t offered = extended ? reader_number(&reader, 2) : 0;
    query->max_datagram = CLAMP(offered, NS_PACKETSZ, MAX_DATAGRAM);
    return true;
}

static uint8_t *header_of(Buffer *reply)
{
    return reply->memory + reply->start;
}

void dns_reply_empty(const DnsQuery *query, int code, Buffer *reply)
{
    buffer_append(reply, BYTES(query->start, query->start_size));
    uint8_t *header = header_of(reply);
    header[FLAGS] = FLAG_REPLY | (header[FLAGS] & FLAG_RECURSION_DESIRED);
    header[CODE] = (uint8_t)(CODE_RECURSION_AVAILABLE | code);
    memset(header + ANSWER_COUNT, 0, NS_HFIXEDSZ - ANSWER_COUNT);
}

/* The two questions differ at most in case, so each offset within the reply stays right. */
void dns_reply_adopt(const DnsQuery *query, Bytes upstream, Buffer *reply)
{
    if (upstream.size < query->start_size) {
        dns_reply_empty(query, ns_r_servfail, reply);
        return;
    }
    buffer_append(reply, upstream);
    memcpy(header_of(reply), query->start, ID_SIZE);
    memcpy(header_of(reply) + NS_HFIXEDSZ, query->start + NS_HFIXEDSZ,
           query->start_size - NS_HFIXEDSZ);
}

void dns_reply_add_address(Buffer *reply, Ip address, uint32_t ttl)
{
    struct __attribute__((packed)) {
        uint16_t name, type, class;
        uint32_t ttl;
        uint16_t size;
        struct in_addr address;
    } record = {htons(NS_CMPRSFLGS << 8 | NS_HFIXEDSZ),
                htons(ns_t_a),
                htons(ns_c_in),
                htonl(ttl),
                htons(NS_INADDRSZ),
                ip_v4(address)};
    buffer_append(reply, BYTES(&record, sizeof record));
    header_of(reply)[ANSWER_COUNT + 1]++;
}

void dns_reply_fit(const DnsQuery *query, Buffer *reply)
{
    if (buffer_size(reply) <= query->max_datagram)
        return;
    buffer_clear(reply);
    dns_reply_empty(query, ns_r_noerror, reply);
    header_of(reply)[FLAGS] |= FLAG_TRUNCATED;
}

int dns_reply_code(Bytes reply)
{
    return reply.data[CODE] & CODE_MASK;
}
