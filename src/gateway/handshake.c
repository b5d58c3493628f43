#include "gateway/handshake.h"

#include "base/error.h"

#define MAX_HEAD_SIZE (16 * KIB)
#define HEAD_END "\r\n\r\n"

/* RFC 1928 and 1929. */
#define SOCKS_VERSION 5
#define SOCKS_ANONYMOUS 0
#define SOCKS_PASSWORD 2
#define SOCKS_PASSWORD_VERSION 1
#define SOCKS_CONNECT 1
#define SOCKS_IPV4 1
#define SOCKS_NAME 3
#define SOCKS_IPV6 4
#define SOCKS_REPLY_START 5 /* up to the first byte of its address */

#define PUT(handshake, ...)             \
    buffer_append(&(handshake)->output, \
                  BYTES(((uint8_t[]){__VA_ARGS__}), sizeof((uint8_t[]){__VA_ARGS__})))

static bool await(Handshake *handshake, size_t size, bool (*step)(Handshake *, GError **))
{
    buffer_clear(&handshake->input);
    handshake->wanted = size;
    handshake->step = step;
    return true;
}

static bool finish(Handshake *handshake, GError **error)
{
    return await(handshake, 0, NULL);
}

/* Byte by byte, since what follows the head is already the server's. */
static bool read_http_head(Handshake *handshake, GError **error)
{
    Bytes head = buffer_bytes(&handshake->input);
    size_t end = strlen(HEAD_END);
    if (head.size < end || memcmp(head.data + head.size - end, HEAD_END, end) != 0) {
        handshake->wanted = 1;
        return head.size < MAX_HEAD_SIZE ||
               fail(error, STATUS_UNAVAILABLE, "the proxy's answer has no end");
    }
    g_autofree char *status = g_strndup((const char *)head.data, strlen("HTTP/1.1 200"));
    if (!g_pattern_match_simple("HTTP/1.? 2??", status))
        return fail(error, STATUS_UNAVAILABLE, "the proxy answers %s",
                    g_str_has_prefix(status, "HTTP/1.") ? status
                                                        : "with something other than HTTP");
    return finish(handshake, error);
}

static void begin_http(Handshake *handshake)
{
    g_autofree char *target = host_join_port(handshake->host, handshake->port);
    g_autofree char *login = proxy_authorization(&handshake->proxy);
    g_autofree char *head =
        g_strconcat("CONNECT ", target, " HTTP/1.1\r\nHost: ", target,
                    login ? "\r\nProxy-Authorization: " : "", login ? login : "", HEAD_END, NULL);
    buffer_append(&handshake->output, bytes_of_text(head));
    await(handshake, 1, read_http_head);
}

static void put_counted(Handshake *handshake, const char *text)
{
    PUT(handshake, (uint8_t)strlen(text));
    buffer_append(&handshake->output, bytes_of_text(text));
}

static bool read_socks_reply(Handshake *handshake, GError **error)
{
    const uint8_t *reply = buffer_bytes(&handshake->input).data;
    if (reply[1] != 0)
        return fail(error, STATUS_UNAVAILABLE, "the proxy answers with SOCKS error %u", reply[1]);
    size_t address_left = reply[3] == SOCKS_NAME   ? reply[4]
                          : reply[3] == SOCKS_IPV6 ? sizeof(struct in6_addr) - 1
                                                   : sizeof(struct in_addr) - 1;
    return await(handshake, address_left + sizeof(in_port_t), finish);
}

static bool send_socks_request(Handshake *handshake)
{
    Ip ip;
    PUT(handshake, SOCKS_VERSION, SOCKS_CONNECT, 0);
    if (ip_parse(handshake->host, &ip)) {
        size_t size = ip_is_v4(ip) ? sizeof(struct in_addr) : sizeof ip;
        PUT(handshake, ip_is_v4(ip) ? SOCKS_IPV4 : SOCKS_IPV6);
        buffer_append(&handshake->output, BYTES(ip.bytes + sizeof ip - size, size));
    } else {
        PUT(handshake, SOCKS_NAME);
        put_counted(handshake, handshake->host);
    }
    PUT(handshake, (uint8_t)(handshake->port >> 8), (uint8_t)handshake->port);
    return await(handshake, SOCKS_REPLY_START, read_socks_reply);
}

static bool read_socks_login(Handshake *handshake, GError **error)
{
    return buffer_bytes(&handshake->input).data[1] == 0
               ? send_socks_request(handshake)
               : fail(error, STATUS_UNAVAILABLE, "the proxy refuses the user and password");
}

static bool read_socks_method(Handshake *handshake, GError **error)
{
    const uint8_t *reply = buffer_bytes(&handshake->input).data;
    if (reply[0] != SOCKS_VERSION)
        return fail(error, STATUS_UNAVAILABLE, "the proxy does not speak SOCKS5");
    if (reply[1] == SOCKS_ANONYMOUS)
        return send_socks_request(handshake);
    if (reply[1] != SOCKS_PASSWORD || !*handshake->proxy.user)
        return fail(error, STATUS_UNAVAILABLE, "the proxy wants a login that it was not given");
    PUT(handshake, SOCKS_PASSWORD_VERSION);
    put_counted(handshake, handshake->proxy.user);
    put_counted(handshake, handshake->proxy.password);
    return await(handshake, 2, read_socks_login);
}

void handshake_begin(Handshake *handshake)
{
    if (!handshake->proxy.socks) {
        begin_http(handshake);
        return;
    }
    if (*handshake->proxy.user)
        PUT(handshake, SOCKS_VERSION, 2, SOCKS_ANONYMOUS, SOCKS_PASSWORD);
    else
        PUT(handshake, SOCKS_VERSION, 1, SOCKS_ANONYMOUS);
    await(handshake, 2, read_socks_method);
}

void handshake_clear(Handshake *handshake)
{
    buffer_clear(&handshake->output);
    buffer_clear(&handshake->input);
}
