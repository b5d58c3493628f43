/*
 * OpenSSL reads straight from the bytes that the inner transport lends, and writes records to a
 * buffer that goes out in one piece. All input is decrypted as it comes, so pausing only has to
 * pause the inner transport. The handshake reads even while the owner does not.
 */
#include "base/tls.h"

#include <openssl/err.h>

#include "base/error.h"
#include "base/loop.h"

#define HANDSHAKE_MS 15000
#define CONGESTED_SIZE (64 * KIB)

typedef struct {
    Transport transport;
    Transport *inner; /* NULL once all is over */
    SSL *ssl;
    Bytes input;
    Buffer records;   /* for the inner transport */
    Buffer plaintext; /* for the owner */
    Buffer early;     /* written before the handshake ended */
    Timer *handshake; /* NULL afterwards */
    Deferred resume;
    GError *error;
    bool reading, ending, peer_ended, end_reported, error_reported, closed;
} Tls;

static int bio_read(BIO *bio, char *memory, size_t capacity, size_t *size)
{
    Tls *tls = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    *size = MIN(capacity, tls->input.size);
    if (*size == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(memory, tls->input.data, *size);
    tls->input = BYTES(tls->input.data + *size, tls->input.size - *size);
    return 1;
}

static int bio_write(BIO *bio, const char *memory, size_t size, size_t *written)
{
    Tls *tls = BIO_get_data(bio);
    buffer_append(&tls->records, BYTES(memory, size));
    *written = size;
    return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static BIO *bio_new(Tls *tls)
{
    static BIO_METHOD *method;
    if (!method) {
        method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "transport");
        BIO_meth_set_read_ex(method, bio_read);
        BIO_meth_set_write_ex(method, bio_write);
        BIO_meth_set_ctrl(method, bio_control);
    }
    BIO *bio = BIO_new(method);
    BIO_set_data(bio, tls);
    BIO_set_init(bio, 1);
    return bio;
}

static void tls_clear(void *data)
{
    Tls *tls = data;
    SSL_free(tls->ssl);
    buffer_clear(&tls->records);
    buffer_clear(&tls->plaintext);
    buffer_clear(&tls->early);
    g_clear_error(&tls->error);
}

static void destroy(Tls *tls, bool flush)
{
    deferred_cancel(&tls->resume);
    g_clear_pointer(&tls->handshake, timer_free);
    Transport *inner = g_steal_pointer(&tls->inner);
    inner->ops->close(inner, flush);
    g_rc_box_release_full(tls, tls_clear);
}

static void send_records(Tls *tls)
{
    if (buffer_size(&tls->records) > 0)
        transport_write(tls->inner, buffer_bytes(&tls->records));
    buffer_clear(&tls->records);
}

static void set_error(Tls *tls, const char *cause)
{
    if (!tls->error)
        fail(&tls->error, STATUS_DISCONNECTED, "%s failed: %s",
             tls->handshake ? "the TLS handshake" : "TLS", cause);
}

static void set_openssl_error(Tls *tls)
{
    long verdict = SSL_get_verify_result(tls->ssl);
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    if (verdict != X509_V_OK && SSL_get_verify_mode(tls->ssl) != SSL_VERIFY_NONE)
        reason = X509_verify_cert_error_string(verdict);
    set_error(tls, reason ? reason : "the peer broke the protocol");
    ERR_clear_error();
}

static void encrypt_bytes(Tls *tls, Bytes bytes)
{
    size_t written;
    if (bytes.size == 0)
        return;
    /* With room for each record's header and tag, the buffer need not grow. */
    buffer_reserve(&tls->records, bytes.size + bytes.size / 256 + 64);
    if (!SSL_write_ex(tls->ssl, bytes.data, bytes.size, &written)) {
        set_openssl_error(tls);
        deferred_schedule(&tls->resume);
    }
}

static void send_end(Tls *tls)
{
    if (SSL_shutdown(tls->ssl) < 0)
        ERR_clear_error();
    send_records(tls);
    transport_shutdown(tls->inner);
}

static void decrypt_input(Tls *tls)
{
    /* A record that began in earlier input may end in this. */
    size_t room = tls->input.size + SSL3_RT_MAX_PLAIN_LENGTH, size;
    while (SSL_read_ex(tls->ssl, buffer_reserve(&tls->plaintext, room), room, &size)) {
        buffer_commit(&tls->plaintext, size);
        room = size < room ? room - size : SSL3_RT_MAX_PLAIN_LENGTH;
    }
    int reason = SSL_get_error(tls->ssl, 0);
    if (reason == SSL_ERROR_ZERO_RETURN)
        tls->peer_ended = true;
    else if (reason != SSL_ERROR_WANT_READ)
        set_openssl_error(tls);
}

/* Returns whether it has just ended well. */
static bool continue_handshake(Tls *tls)
{
    int result = SSL_do_handshake(tls->ssl);
    if (result != 1) {
        if (SSL_get_error(tls->ssl, result) != SSL_ERROR_WANT_READ)
            set_openssl_error(tls);
        return false;
    }
    g_clear_pointer(&tls->handshake, timer_free);
    encrypt_bytes(tls, buffer_bytes(&tls->early));
    buffer_clear(&tls->early);
    if (tls->ending)
        send_end(tls);
    transport_set_reading(tls->inner, tls->reading);
    return true;
}

/* Tells the owner what it has not heard yet. */
static void deliver(void *data)
{
    Tls *tls = data;
    if (tls->closed) {
        if (tls->inner && (tls->error || !tls->handshake))
            destroy(tls, true);
        return;
    }
    if (!tls->transport.handler || tls->error_reported)
        return;

    g_rc_box_acquire(tls);
    if (tls->reading) {
        auto_buffer Buffer plaintext = tls->plaintext;
        tls->plaintext = (Buffer){0};
        if (buffer_size(&plaintext) > 0)
            tls->transport.handler->received(buffer_bytes(&plaintext), tls->transport.data);
    }
    if (!tls->closed && tls->error) {
        tls->error_reported = true;
        tls->transport.handler->ended(tls->error, tls->transport.data);
    } else if (!tls->closed && tls->reading && tls->peer_ended && !tls->end_reported) {
        tls->end_reported = true;
        tls->transport.handler->ended(NULL, tls->transport.data);
    }
    g_rc_box_release_full(tls, tls_clear);
}

static bool tls_congested(const Transport *transport)
{
    const Tls *tls = (const Tls *)transport;
    return tls->error || buffer_size(&tls->early) >= CONGESTED_SIZE ||
           transport_congested(tls->inner);
}

static void on_drained(void *data)
{
    Tls *tls = data;
    const TransportHandler *handler = tls->transport.handler;
    if (!tls->closed && handler && handler->drained && !tls_congested(&tls->transport))
        handler->drained(tls->transport.data);
}

static void on_received(Bytes bytes, void *data)
{
    Tls *tls = data;
    if (tls->error || tls->peer_ended)
        return;
    bool was_congested = tls_congested(&tls->transport);

    ERR_clear_error();
    tls->input = bytes;
    bool established = tls->handshake && continue_handshake(tls);
    if (!tls->handshake && !tls->error)
        decrypt_input(tls);
    tls->input = NO_BYTES;
    send_records(tls);

    g_rc_box_acquire(tls);
    const TransportHandler *handler = tls->transport.handler;
    if (established && !tls->closed && handler && handler->secured)
        handler->secured(tls->transport.data);
    deliver(tls);
    if (established && was_congested)
        on_drained(tls);
    g_rc_box_release_full(tls, tls_clear);
}

static void on_ended(const GError *error, void *data)
{
    Tls *tls = data;
    if (error && !tls->error)
        tls->error = g_error_copy(error);
    else if (tls->handshake)
        set_error(tls, "the peer closed the connection");
    tls->peer_ended = true;
    deliver(tls);
}

static void on_hung_up(void *data)
{
    Tls *tls = data;
    const TransportHandler *handler = tls->transport.handler;
    if (!tls->closed && !tls->error && !tls->end_reported && handler && handler->hung_up)
        handler->hung_up(tls->transport.data);
}

static void on_handshake_late(void *data)
{
    set_error(data, "the peer took too long");
    deliver(data);
}

static void tls_write(Transport *transport, Bytes bytes)
{
    Tls *tls = (Tls *)transport;
    if (tls->error || tls->ending)
        return;
    if (tls->handshake) {
        buffer_append(&tls->early, bytes);
        return;
    }
    encrypt_bytes(tls, bytes);
    send_records(tls);
}

static void tls_set_reading(Transport *transport, bool reading)
{
    Tls *tls = (Tls *)transport;
    tls->reading = reading;
    transport_set_reading(tls->inner, reading || tls->handshake);
    if (reading && (buffer_size(&tls->plaintext) > 0 || tls->peer_ended || tls->error))
        deferred_schedule(&tls->resume);
}

static void tls_shutdown(Transport *transport)
{
    Tls *tls = (Tls *)transport;
    if (!tls->ending && !tls->handshake && !tls->error)
        send_end(tls);
    tls->ending = true;
}

static void tls_close(Transport *transport, bool flush)
{
    Tls *tls = (Tls *)transport;
    tls->closed = true;
    if (flush)
        tls_shutdown(transport);
    /* What was written early still waits for the handshake. */
    if (!flush || tls->error || buffer_size(&tls->early) == 0)
        destroy(tls, flush);
}

static Tls *tls_new(Transport *inner, SSL_CTX *context)
{
    static const TransportOps ops = {tls_write, tls_congested, tls_set_reading, tls_shutdown,
                                     tls_close};
    static const TransportHandler handler = {on_received, on_drained, on_ended, on_hung_up};

    Tls *tls = g_rc_box_new0(Tls);
    tls->transport.ops = &ops;
    tls->inner = inner;
    tls->ssl = SSL_new(context);
    if (!tls->ssl)
        g_error("out of memory for a TLS connection");
    BIO *bio = bio_new(tls);
    SSL_set_bio(tls->ssl, bio, bio);
    tls->resume = (Deferred){deliver, tls};
    tls->handshake = timer_new(on_handshake_late, tls);
    timer_start(tls->handshake, HANDSHAKE_MS);
    transport_start(inner, &handler, tls);
    return tls;
}

Transport *tls_transport_accept(Transport *inner, SSL_CTX *context)
{
    Tls *tls = tls_new(inner, context);
    SSL_set_accept_state(tls->ssl);
    return &tls->transport;
}

static Transport *connect_offering(Transport *inner, SSL_CTX *context, const char *name,
                                   Bytes protocols)
{
    Tls *tls = tls_new(inner, context);
    SSL_set_connect_state(tls->ssl);
    SSL_set_alpn_protos(tls->ssl, protocols.data, (unsigned)protocols.size);
    ERR_clear_error();
    /* To OpenSSL an empty name means that any will do. */
    if (!*name || !SSL_set1_host(tls->ssl, name) ||
        (!g_hostname_is_ip_address(name) && !SSL_set_tlsext_host_name(tls->ssl, name)))
        set_error(tls, "the peer's name is not valid");
    else
        continue_handshake(tls);
    send_records(tls);
    return &tls->transport;
}

Transport *tls_transport_connect(Transport *inner, SSL_CTX *context, const char *name)
{
    return connect_offering(inner, context, name, NO_BYTES);
}

Transport *tls_transport_connect_http(Transport *inner, SSL_CTX *context, const char *name,
                                      bool offer_http2)
{
    return connect_offering(inner, context, name,
                            bytes_of_text(offer_http2 ? ALPN_HTTP2 ALPN_HTTP1 : ALPN_HTTP1));
}

bool tls_chose_http2(const Transport *transport)
{
    const uint8_t *name;
    unsigned size;
    SSL_get0_alpn_selected(((const Tls *)transport)->ssl, &name, &size);
    return size == 2 && memcmp(name, "h2", size) == 0;
}
