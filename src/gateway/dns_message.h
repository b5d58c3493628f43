/* A guest's DNS queries, and the replies to them. Pure. */
#pragma once

#include "base/host.h"

typedef struct {
    char name[HOST_SIZE]; /* normalised; empty if it is no host's name */
    uint16_t type;
    size_t max_datagram;         /* that the guest takes in reply */
    uint8_t start[12 + 255 + 4]; /* the header and the question, as they came */
    size_t start_size;
} DnsQuery;

/* False for anything but a standard query with one question in the Internet class. */
bool dns_query_read(Bytes message, DnsQuery *query);

/* Each fills the empty buffer `reply`. */
void dns_reply_empty(const DnsQuery *query, int code, Buffer *reply);
/* A name server's reply to the same question, as the guest expects it. */
void dns_reply_adopt(const DnsQuery *query, Bytes upstream, Buffer *reply);

/* These change a reply. */
void dns_reply_add_address(Buffer *reply, Ip address, uint32_t ttl);
/* If it is too large for a datagram, leaves only the advice to ask over TCP. */
void dns_reply_fit(const DnsQuery *query, Buffer *reply);

/* `reply` has at least a header. */
int dns_reply_code(Bytes reply);
