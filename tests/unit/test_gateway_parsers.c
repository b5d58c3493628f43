/* What the gateway reads of a guest's bytes and a proxy's, whole, in pieces, and damaged. */
#include <arpa/nameser.h>

#include "base/tls.h"
#include "gateway/dns_message.h"
#include "gateway/handshake.h"
#include "gateway/sniff.h"

#define LITERAL(text) BYTES(text, sizeof(text) - 1)
#define RECORD_HEAD_SIZE 5
#define MUTATIONS 20000

#define QUERY_HEAD "\x12\x34\x01\0\0\x01\0\0\0\0\0\0"
#define QUESTION "\x01X\x04Test\0\0\x01\0\x01"

static GBytes *client_hello(const char *name)
{
    g_autoptr(SSL_CTX) context = tls_unverified_context(NULL);
    SSL *client = SSL_new(context);
    BIO *output = BIO_new(BIO_s_mem());
    SSL_set_bio(client, BIO_new(BIO_s_mem()), output);
    SSL_set_tlsext_host_name(client, name);
    SSL_connect(client);
    char *data;
    size_t size = (size_t)BIO_get_mem_data(output, &data);
    GBytes *hello = g_bytes_new(data, size);
    SSL_free(client);
    return hello;
}

static Bytes view(GBytes *bytes)
{
    return BYTES(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

/* No shorter start of it may settle anything. */
static Sniffed sniff_in_pieces(Bytes whole)
{
    for (size_t size = 0; size < whole.size; size++) {
        Sniffed sniffed = sniff(BYTES(whole.data, size));
        g_assert_true(sniffed.partial && !*sniffed.name);
    }
    Sniffed sniffed = sniff(whole);
    g_assert_false(sniffed.partial);
    return sniffed;
}

static void test_tls(void)
{
    g_autoptr(GBytes) named = client_hello("A.Test.");
    Bytes hello = view(named);
    g_assert_cmpstr(sniff_in_pieces(hello).name, ==, "a.test");

    auto_buffer Buffer records = {0};
    for (size_t i = RECORD_HEAD_SIZE; i < hello.size; i++)
        buffer_append(&records, BYTES(((uint8_t[]){22, 3, 1, 0, 1, hello.data[i]}), 6));
    g_assert_cmpstr(sniff_in_pieces(buffer_bytes(&records)).name, ==, "a.test");

    g_autoptr(GBytes) nameless = client_hello(NULL), odd = client_hello("a.test/b");
    Sniffed sniffed = sniff(view(nameless));
    g_assert_true(sniffed.kind == SNIFFED_TLS && !*sniffed.name && !sniffed.unreadable);
    g_assert_true(sniff(view(odd)).unreadable);
}

static void test_text(void)
{
    Sniffed sniffed = sniff_in_pieces(LITERAL("\r\nget / HTTP/1.1\nhOST:\tA.test:80 \r\n\r\n"));
    g_assert_cmpint(sniffed.kind, ==, SNIFFED_HTTP);
    g_assert_cmpstr(sniffed.name, ==, "a.test");
    g_assert_true(sniff(LITERAL("GET / HTTP/1.1\r\nHost: [::1]:80\r\n\r\n")).by_address);
    g_assert_true(sniff(LITERAL("GET / HTTP/1.1\r\nHost: a\r\nHost: b\r\n\r\n")).unreadable);
    g_assert_true(sniff(LITERAL("GET / HTTP/1.1\r\nX: \0\r\nHost: b\r\n\r\n")).unreadable);
    g_assert_cmpstr(sniff(LITERAL("GET / HTTP/1.0\r\n\r\nHost: body\r\n\r\n")).name, ==, "");
    g_assert_cmpint(sniff(LITERAL("PRI * HTTP/2.0\r\n\r\nSM")).kind, ==, SNIFFED_HTTP);
    g_assert_cmpint(sniff(LITERAL("SSH-2.0-x")).kind, ==, SNIFFED_SSH);

    const Bytes others[] = {LITERAL("PING\r\n"), LITERAL("\0\0\0\x08"), LITERAL("*1\r\n"),
                            LITERAL("EHLO a\r\n"), LITERAL("\x16\x04")};
    for (size_t i = 0; i < G_N_ELEMENTS(others); i++) {
        sniffed = sniff(others[i]);
        g_assert_true(sniffed.kind == SNIFFED_OTHER && !sniffed.partial);
    }
}

static void test_dns(void)
{
    DnsQuery query;
    Bytes whole = LITERAL(QUERY_HEAD QUESTION);
    for (size_t size = 0; size < whole.size; size++)
        g_assert_false(dns_query_read(BYTES(whole.data, size), &query));
    g_assert_false(dns_query_read(LITERAL(QUERY_HEAD "\xc0\x0c\0\x01\0\x01"), &query));
    g_assert_true(dns_query_read(LITERAL(QUERY_HEAD "\x03x.y\x04test\0\0\x01\0\x01"), &query));
    g_assert_cmpstr(query.name, ==, "");
    g_assert_true(dns_query_read(LITERAL(QUERY_HEAD QUESTION "\0\0\x29\xff\xff"), &query));
    g_assert_cmpuint(query.max_datagram, ==, 1232);

    g_assert_true(dns_query_read(whole, &query));
    g_assert_cmpstr(query.name, ==, "x.test");
    auto_buffer Buffer reply = {0};
    dns_reply_empty(&query, ns_r_noerror, &reply);
    dns_reply_add_address(&reply, ip_of_v4((struct in_addr){htonl(0x0a010203)}), 5);
    Bytes expected = LITERAL("\x12\x34\x81\x80\0\x01\0\x01\0\0\0\0" QUESTION
                             "\xc0\x0c\0\x01\0\x01\0\0\0\x05\0\x04\x0a\x01\x02\x03");
    g_assert_cmpmem(buffer_bytes(&reply).data, buffer_size(&reply), expected.data, expected.size);
}

/* Returns how many of the proxy's bytes it took, or 0 with an error. `sent` gets its own. */
static size_t converse(const char *url, const char *host, Bytes answers, Buffer *sent,
                       GError **error)
{
    Handshake handshake = {.port = 443};
    g_assert_true(proxy_parse(url, &handshake.proxy, NULL));
    g_strlcpy(handshake.host, host, HOST_SIZE);
    handshake_begin(&handshake);
    size_t taken = 0;
    while (handshake.wanted > 0 && taken + handshake.wanted <= answers.size) {
        buffer_append(sent, buffer_bytes(&handshake.output));
        buffer_clear(&handshake.output);
        buffer_append(&handshake.input, BYTES(answers.data + taken, handshake.wanted));
        taken += handshake.wanted;
        handshake.wanted = 0;
        if (!handshake.step(&handshake, error))
            handshake.wanted = taken = 0;
    }
    handshake_clear(&handshake);
    return taken;
}

static void test_proxies(void)
{
    const struct {
        const char *url, *host;
        Bytes answers, sent; /* the last byte of the answers is the server's */
    } cases[] = {
        {"http://u:p@proxy", "fd00::1", LITERAL("HTTP/1.0 200 Fine\r\nA: b\r\n\r\n!"),
         LITERAL("CONNECT [fd00::1]:443 HTTP/1.1\r\nHost: [fd00::1]:443\r\n"
                 "Proxy-Authorization: Basic dTpw\r\n\r\n")},
        {"socks5://proxy", "10.1.2.3", LITERAL("\5\0\5\0\0\3\2xy\0\0!"),
         LITERAL("\5\1\0\5\1\0\1\12\1\2\3\1\xbb")},
        {"socks5://u:p@proxy", "x.y", LITERAL("\5\2\1\0\5\0\0\1\0\0\0\0\0\0!"),
         LITERAL("\5\2\0\2\1\1u\1p\5\1\0\3\3x.y\1\xbb")},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        auto_buffer Buffer sent = {0};
        size_t taken = converse(cases[i].url, cases[i].host, cases[i].answers, &sent, NULL);
        g_assert_cmpuint(taken, ==, cases[i].answers.size - 1);
        g_assert_cmpmem(buffer_bytes(&sent).data, buffer_size(&sent), cases[i].sent.data,
                        cases[i].sent.size);
    }

    auto_buffer Buffer sent = {0};
    g_autoptr(GError) error = NULL;
    converse("http://proxy", "x", LITERAL("HTTP/1.1 407 Who?\r\n\r\n"), &sent, &error);
    g_assert_cmpstr(error->message, ==, "the proxy answers HTTP/1.1 407");
}

/* Each input has exactly its own memory, so that the sanitizers see any read beyond it. */
static void test_damage(void)
{
    g_autoptr(GBytes) hello = client_hello("a.test");
    const Bytes seeds[] = {view(hello), LITERAL("GET / HTTP/1.1\r\nHost: [a.test]:80\r\n\r\n"),
                           LITERAL(QUERY_HEAD QUESTION "\0\0\x29\x04\0"),
                           LITERAL("\5\2\1\0\5\0\0\3\2xy\0\0")};
    for (int i = 0; i < MUTATIONS; i++) {
        Bytes seed = seeds[(size_t)i % G_N_ELEMENTS(seeds)];
        int size = g_test_rand_bit() ? (int)seed.size : g_test_rand_int_range(1, (int)seed.size);
        g_autofree uint8_t *damaged = g_memdup2(seed.data, (size_t)size);
        for (int changes = g_test_rand_int_range(1, 4); changes > 0; changes--)
            damaged[g_test_rand_int_range(0, size)] = (uint8_t)g_test_rand_int();

        Bytes input = BYTES(damaged, (size_t)size);
        Sniffed sniffed = sniff(input);
        g_assert_true(!*sniffed.name || host_is_name(sniffed.name));
        DnsQuery query;
        if (dns_query_read(input, &query))
            g_assert_true(!*query.name || host_is_name(query.name));
        auto_buffer Buffer sent = {0};
        converse("socks5://u:p@proxy", "x", input, &sent, NULL);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/gateway/tls", test_tls);
    g_test_add_func("/gateway/text", test_text);
    g_test_add_func("/gateway/dns", test_dns);
    g_test_add_func("/gateway/proxies", test_proxies);
    g_test_add_func("/gateway/damage", test_damage);
    return g_test_run();
}
