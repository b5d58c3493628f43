/* This only chooses the way. What goes on as HTTP is parsed again, and strictly, by llhttp. */
#include "gateway/sniff.h"

#include <openssl/ssl3.h>
#include <openssl/tls1.h>

#include "gateway/reader.h"

#define VERSION_SIZE 2
#define MAX_METHOD_SIZE 32

/* A second name is unreadable, since servers differ in which they take. */
static void take_name(Sniffed *sniffed, Bytes text)
{
    g_autofree char *copy = g_strndup((const char *)text.data, text.size);
    bool second = *sniffed->name || sniffed->by_address;
    sniffed->by_address = ip_parse(copy, &(Ip){0});
    sniffed->unreadable |= second || !(host_normalise(text, sniffed->name) || sniffed->by_address);
}

static void read_client_hello(Sniffed *sniffed, Reader hello)
{
    reader_take(&hello, VERSION_SIZE + SSL3_RANDOM_SIZE);
    reader_part(&hello, 1); /* the session */
    reader_part(&hello, 2); /* cipher suites */
    reader_part(&hello, 1); /* compression methods */
    Reader extensions = hello.rest.size > 0 ? reader_part(&hello, 2) : hello;
    while (extensions.rest.size > 0) {
        size_t type = reader_number(&extensions, 2);
        Reader extension = reader_part(&extensions, 2);
        if (type != TLSEXT_TYPE_server_name)
            continue;
        Reader names = reader_part(&extension, 2);
        do {
            sniffed->unreadable |= reader_number(&names, 1) != TLSEXT_NAMETYPE_host_name;
            take_name(sniffed, reader_part(&names, 2).rest);
        } while (names.rest.size > 0);
    }
    sniffed->unreadable |= extensions.failed;
}

/* A ClientHello may be cut into any number of records. */
static Sniffed sniff_tls(Bytes start)
{
    Sniffed sniffed = {SNIFFED_TLS};
    auto_buffer Buffer handshake = {0};
    for (Reader records = {start};;) {
        size_t type = reader_number(&records, 1);
        reader_take(&records, VERSION_SIZE);
        buffer_append(&handshake, reader_part(&records, 2).rest);
        if (records.failed || type != SSL3_RT_HANDSHAKE)
            return (Sniffed){SNIFFED_TLS, .partial = records.failed, .unreadable = true};

        Reader message = {buffer_bytes(&handshake)};
        bool is_hello = reader_number(&message, 1) == SSL3_MT_CLIENT_HELLO;
        Reader hello = reader_part(&message, 3);
        if (!hello.failed) {
            sniffed.unreadable = !is_hello;
            read_client_hello(&sniffed, hello);
            return sniffed;
        }
    }
}

static void read_host_header(Sniffed *sniffed, char *value)
{
    g_autofree char *host = host_split_port(g_strstrip(value), &(uint16_t){0});
    take_name(sniffed, bytes_of_text(host ? host : ""));
}

static Sniffed sniff_text(Bytes start)
{
    g_autofree char *text = g_strndup((const char *)start.data, start.size);
    bool may_go_on = strlen(text) == start.size;
    char *line = text + strspn(text, "\r\n"), *end = strchr(line, '\n');

    size_t method = 0;
    while (g_ascii_isalpha(line[method]) || line[method] == '-' || line[method] == '_')
        method++;
    if (method > MAX_METHOD_SIZE || (line[method] && (method == 0 || line[method] != ' ')))
        return (Sniffed){SNIFFED_OTHER};
    if (!end || !g_strstr_len(line, end - line, " HTTP/"))
        return (Sniffed){SNIFFED_OTHER, .partial = !end && may_go_on};

    Sniffed sniffed = {SNIFFED_HTTP};
    while (line = end + 1, (end = strchr(line, '\n'))) {
        *end = '\0';
        if (!line[strspn(line, "\r")])
            return sniffed;
        if (g_ascii_strncasecmp(line, "host:", strlen("host:")) == 0)
            read_host_header(&sniffed, line + strlen("host:"));
    }
    return (Sniffed){SNIFFED_HTTP, .partial = may_go_on, .unreadable = true};
}

Sniffed sniff(Bytes start)
{
    Bytes tls = BYTES("\x16\x03", 2), ssh = bytes_of_text("SSH-");
    if (start.size > 0 && memcmp(start.data, tls.data, MIN(start.size, tls.size)) == 0)
        return sniff_tls(start);
    if (start.size >= ssh.size && memcmp(start.data, ssh.data, ssh.size) == 0)
        return (Sniffed){SNIFFED_SSH};
    return sniff_text(start);
}
