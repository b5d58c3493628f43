#include "gateway/packet.h"

#include <arpa/inet.h>
#include <glib.h>
#include <net/ethernet.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "wire/guest.h"
#include "wire/manager.h"

#define MAX_FRAGMENT (ETHERMTU - sizeof(struct iphdr))
#define FRAGMENT_UNIT 8

static struct iphdr header_for(uint8_t protocol, in_addr_t from, in_addr_t to)
{
    return (struct iphdr){.version = IPVERSION,
                          .ihl = sizeof(struct iphdr) / sizeof(uint32_t),
                          .ttl = IPDEFTTL,
                          .protocol = protocol,
                          .saddr = from,
                          .daddr = to};
}

/* The kernel adds each fragment's length and checksum. */
static void send_packet(const Ends *ends, uint8_t protocol, Bytes contents)
{
    static uint16_t last_id;
    struct sockaddr_in guest = {AF_INET, .sin_addr.s_addr = inet_addr(GUEST_ADDRESS)};
    struct iphdr header = header_for(protocol, ends->remote.sin_addr.s_addr, guest.sin_addr.s_addr);
    /* For 0 the kernel would choose one, and another for each fragment. */
    header.id = last_id = last_id % UINT16_MAX + 1;

    for (size_t offset = 0; offset < contents.size; offset += MAX_FRAGMENT) {
        size_t size = MIN(contents.size - offset, MAX_FRAGMENT);
        header.frag_off =
            htons(offset / FRAGMENT_UNIT | (offset + size < contents.size ? IP_MF : 0));
        struct iovec parts[] = {{&header, sizeof header}, {(void *)(contents.data + offset), size}};
        struct msghdr message = {&guest, sizeof guest, parts, G_N_ELEMENTS(parts)};
        if (sendmsg(GATEWAY_FD_PACKETS, &message, MSG_DONTWAIT) < 0)
            return;
    }
}

void packet_send_datagram(const Ends *ends, Bytes payload)
{
    struct udphdr header = {.source = ends->remote.sin_port,
                            .dest = ends->guest_port,
                            .len = htons((uint16_t)(sizeof header + payload.size))};
    if (sizeof(struct iphdr) + sizeof header + payload.size > IP_MAXPACKET)
        return;
    auto_buffer Buffer datagram = {0};
    buffer_append(&datagram, BYTES(&header, sizeof header));
    buffer_append(&datagram, payload);
    send_packet(ends, IPPROTO_UDP, buffer_bytes(&datagram));
}

/* Of an even count of bytes. The sum works in either byte order. */
static uint16_t checksum(Bytes bytes)
{
    uint32_t sum = 0;
    for (size_t i = 0; i < bytes.size; i += sizeof(uint16_t)) {
        uint16_t word;
        memcpy(&word, bytes.data + i, sizeof word);
        sum += word;
    }
    while (sum > UINT16_MAX)
        sum = (sum & UINT16_MAX) + (sum >> 16);
    return (uint16_t)~sum;
}

void packet_refuse(const Ends *ends)
{
    struct {
        struct icmphdr header;
        struct iphdr refused;
        struct udphdr ports;
    } message = {
        {ICMP_DEST_UNREACH, ICMP_PORT_UNREACH},
        header_for(IPPROTO_UDP, inet_addr(GUEST_ADDRESS), ends->remote.sin_addr.s_addr),
        {.source = ends->guest_port, .dest = ends->remote.sin_port},
    };
    message.refused.tot_len = htons(sizeof message.refused + sizeof message.ports);
    message.header.checksum = checksum(BYTES(&message, sizeof message));
    send_packet(ends, IPPROTO_ICMP, BYTES(&message, sizeof message));
}
