#include "gateway/dns.h"

#include <arpa/inet.h>
#include <arpa/nameser.h>

#include "gateway/audit.h"
#include "gateway/dns_message.h"
#include "gateway/names.h"
#include "gateway/policy.h"
#include "gateway/reader.h"
#include "gateway/resolver.h"
#include "wire/guest.h"

#define MAX_EXCHANGES 128
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

/* Counted: by its transport, and by each exchange. */
typedef struct {
    Transport *guest; /* NULL once closed */
    Buffer input;
    unsigned unanswered;
    bool ended;
} DnsStream;

typedef struct {
    DnsQuery query;
    DnsStream *stream; /* NULL for a datagram */
    Ends ends;
} Exchange;

static unsigned exchanges;

bool dns_takes(struct sockaddr_in address)
{
    return ntohs(address.sin_port) == NS_DEFAULTPORT &&
           (address.sin_addr.s_addr == inet_addr(GATEWAY_ADDRESS) ||
            (egress_has_names(policy_current()) &&
             !egress_opens_address(policy_current(), ip_of_v4(address.sin_addr))));
}

static void close_stream(DnsStream *stream, bool flush)
{
    Transport *guest = g_steal_pointer(&stream->guest);
    if (flush)
        transport_close(guest);
    else
        transport_abort(guest);
    buffer_clear(&stream->input);
    g_rc_box_release(stream);
}

static void reply_on_stream(DnsStream *stream, Bytes reply)
{
    auto_buffer Buffer framed = {0};
    uint16_t size = htons((uint16_t)reply.size);
    buffer_append(&framed, BYTES(&size, sizeof size));
    buffer_append(&framed, reply);
    transport_write(stream->guest, buffer_bytes(&framed));
    if (--stream->unanswered == 0 && stream->ended)
        close_stream(stream, true);
    else if (transport_congested(stream->guest))
        transport_set_reading(stream->guest, false);
}

static void finish(Exchange *exchange, Buffer *reply)
{
    if (!exchange->stream) {
        dns_reply_fit(&exchange->query, reply);
        packet_send_datagram(&exchange->ends, buffer_bytes(reply));
    } else {
        if (exchange->stream->guest)
            reply_on_stream(exchange->stream, buffer_bytes(reply));
        g_rc_box_release(exchange->stream);
    }
    exchanges--;
    g_free(exchange);
}

static void finish_empty(Exchange *exchange, int code)
{
    auto_buffer Buffer reply = {0};
    dns_reply_empty(&exchange->query, code, &reply);
    finish(exchange, &reply);
}

static void on_looked_up(LookupResult result, const Addresses *addresses, void *data)
{
    static const int codes[] = {[LOOKUP_NO_NAME] = ns_r_nxdomain, [LOOKUP_FAILED] = ns_r_servfail};
    Exchange *exchange = data;
    auto_buffer Buffer reply = {0};
    dns_reply_empty(&exchange->query, codes[result], &reply);

    size_t usable = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        Ip address = addresses->items[i];
        if (ip_is_v4(address) && !ip_is_loopback(address)) {
            dns_reply_add_address(&reply, address, addresses->ttl);
            usable++;
        }
    }
    if (result == LOOKUP_FOUND && usable == 0)
        dns_reply_add_address(&reply, names_stand_in(exchange->query.name), addresses->ttl);
    finish(exchange, &reply);
}

static void on_resolved(Bytes upstream, void *data)
{
    Exchange *exchange = data;
    auto_buffer Buffer reply = {0};
    dns_reply_adopt(&exchange->query, upstream, &reply);
    finish(exchange, &reply);
}

static bool is_allowed(const char *name)
{
    if (!*name)
        return false;
    Verdict verdict = egress_judge_name(policy_current(), name);
    Destination destination = {.port = NS_DEFAULTPORT};
    g_strlcpy(destination.host, name, sizeof destination.host);
    audit_record(&destination, EGRESS_DNS, verdict.allow, verdict.rule, NULL, NULL);
    return verdict.allow;
}

/* The guest has no IPv6, and a service binding would have its browser hide the server's name. */
static bool is_withheld(uint16_t type)
{
    return type == ns_t_aaaa || type == TYPE_SVCB || type == TYPE_HTTPS;
}

static void start(const Exchange *asked)
{
    Exchange *exchange = g_memdup2(asked, sizeof *asked);
    const DnsQuery *query = &exchange->query;
    if (++exchanges > MAX_EXCHANGES)
        finish_empty(exchange, ns_r_servfail);
    else if (!is_allowed(query->name))
        finish_empty(exchange, ns_r_nxdomain);
    else if (is_withheld(query->type))
        finish_empty(exchange, ns_r_noerror);
    else if (query->type == ns_t_ixfr || query->type == ns_t_axfr)
        finish_empty(exchange, ns_r_refused);
    else if (query->type == ns_t_a)
        names_look_up(query->name, 0, on_looked_up, exchange);
    else
        resolver_ask(query->name, query->type, on_resolved, exchange);
}

void dns_serve_datagram(const Ends *ends, Bytes message)
{
    Exchange exchange = {.ends = *ends};
    if (dns_query_read(message, &exchange.query))
        start(&exchange);
    else
        packet_refuse(ends);
}

static void on_received(Bytes bytes, void *data)
{
    DnsStream *stream = data;
    buffer_append(&stream->input, bytes);
    for (;;) {
        Reader input = {buffer_bytes(&stream->input)};
        Reader message = reader_part(&input, NS_INT16SZ);
        Exchange exchange = {0};
        if (message.failed)
            return;
        if (!dns_query_read(message.rest, &exchange.query)) {
            close_stream(stream, false);
            return;
        }
        buffer_consume(&stream->input, NS_INT16SZ + message.rest.size);
        stream->unanswered++;
        exchange.stream = g_rc_box_acquire(stream);
        start(&exchange);
    }
}

static void on_drained(void *data)
{
    DnsStream *stream = data;
    transport_set_reading(stream->guest, true);
}

static void on_ended(const GError *error, void *data)
{
    DnsStream *stream = data;
    stream->ended = true;
    if (error || stream->unanswered == 0)
        close_stream(stream, !error);
}

void dns_serve_stream(Transport *guest)
{
    static const TransportHandler handler = {on_received, on_drained, on_ended};
    DnsStream *stream = g_rc_box_new0(DnsStream);
    stream->guest = guest;
    transport_start(guest, &handler, stream);
}
