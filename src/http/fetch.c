#include "http/fetch.h"

#include <netdb.h>
#include <stdio.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/loop.h"
#include "base/socket.h"
#include "base/tls.h"

#define CONNECT_TIMEOUT_SECONDS 10
#define MAX_RESPONSE_SIZE (256 * MIB)

typedef struct addrinfo AddressList;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AddressList, freeaddrinfo)

static int connect_tcp(const char *host, int port, GError **error)
{
    char service[12];
    snprintf(service, sizeof service, "%d", port);
    g_autoptr(AddressList) list = NULL;
    int result = getaddrinfo(host, service, &(AddressList){.ai_socktype = SOCK_STREAM}, &list);
    if (result != 0) {
        fail(error, STATUS_UNAVAILABLE, "cannot find %s: %s", host, gai_strerror(result));
        return -1;
    }
    for (const AddressList *address = list; address; address = address->ai_next) {
        const struct timeval limit = {.tv_sec = CONNECT_TIMEOUT_SECONDS};
        auto_fd int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
        if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) == 0 &&
            connect(fd, address->ai_addr, address->ai_addrlen) == 0)
            return g_steal_fd(&fd);
    }
    if (errno == EINPROGRESS)
        errno = ETIMEDOUT;
    fail_errno(error, "cannot connect to %s port %d", host, port);
    return -1;
}

static HttpRemote *remote_new(Transport *transport, const char *host, size_t host_size)
{
    HttpRemote *remote = g_new(HttpRemote, 1);
    *remote = (HttpRemote){http_client_new(transport), g_strndup(host, host_size)};
    return remote;
}

static HttpRemote *connect_url(const char *url, const char *authority_file, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(url, G_URI_FLAGS_SCHEME_NORMALIZE, NULL);
    bool secure = uri && g_str_equal(g_uri_get_scheme(uri), "https");
    if (!uri || !(secure || g_str_equal(g_uri_get_scheme(uri), "http")) || !g_uri_get_host(uri) ||
        g_uri_get_userinfo(uri) || g_uri_get_query(uri) || strlen(g_uri_get_path(uri)) > 1) {
        fail(error, STATUS_INVALID, "%s is not of the form http[s]://HOST[:PORT]", url);
        return NULL;
    }
    g_autoptr(SSL_CTX) context = secure ? tls_client_context(authority_file, error) : NULL;
    if (secure && !context)
        return NULL;
    int port = g_uri_get_port(uri), default_port = secure ? 443 : 80;
    int fd = connect_tcp(g_uri_get_host(uri), port < 0 ? default_port : port, error);
    if (fd < 0)
        return NULL;
    Transport *transport = socket_transport_new(fd);
    if (secure)
        transport = tls_transport_connect(transport, context, g_uri_get_host(uri));
    const char *host = strstr(url, "://") + strlen("://");
    return remote_new(transport, host, strcspn(host, "/#"));
}

HttpRemote *http_remote_connect(const char *address, const char *authority_file, GError **error)
{
    if (strstr(address, "://"))
        return connect_url(address, authority_file, error);
    int fd = fd_connect_unix(address, error);
    return fd < 0 ? NULL : remote_new(socket_transport_new(fd), "localhost", strlen("localhost"));
}

void http_remote_free(HttpRemote *remote)
{
    if (!remote)
        return;
    http_client_free(remote->client);
    g_free(remote->host);
    g_free(remote);
}

void http_response_free(HttpResponse *response)
{
    if (!response)
        return;
    http_exchange_release(response->exchange);
    buffer_clear(&response->memory);
    g_free(response);
}

typedef struct {
    HttpResponse *response;
    GError *error;
    bool done;
} Fetch;

static void on_response(HttpExchange *exchange, Bytes body, const GError *error, void *data)
{
    Fetch *fetch = data;
    if (fetch->done)
        return;
    HttpResponse *response = fetch->response;
    buffer_append(&response->memory, body);
    buffer_append(&response->memory, BYTES("", 1));
    response->body = BYTES(buffer_bytes(&response->memory).data, body.size);
    response->head = http_incoming(exchange);
    fetch->error = error ? g_error_copy(error) : NULL;
    fetch->done = true;
    loop_stop();
}

static void on_timeout(void *data)
{
    Fetch *fetch = data;
    if (!fetch->done)
        fail(&fetch->error, STATUS_TIMEOUT, "the server did not answer in time");
    fetch->done = true;
    loop_stop();
}

HttpResponse *http_fetch(HttpRemote *remote, const HttpHead *head, Bytes body, unsigned timeout_ms,
                         GError **error)
{
    HttpHead request = *head;
    request.length = (int64_t)body.size;
    if (!request.host)
        request.host = remote->host;

    g_autoptr(HttpResponse) response = g_new0(HttpResponse, 1);
    Fetch fetch = {response};
    response->exchange = http_client_request(remote->client, &request, NULL, NULL);
    http_gather_body(response->exchange, MAX_RESPONSE_SIZE, on_response, &fetch);
    http_send_body(response->exchange, body);
    http_send_end(response->exchange);

    Timer *timer = timer_new(on_timeout, &fetch);
    timer_start(timer, timeout_ms);
    loop_run();
    timer_free(timer);
    if (!fetch.done)
        fail(&fetch.error, STATUS_CANCELLED, "the request was interrupted");
    if (fetch.error) {
        g_propagate_error(error, fetch.error);
        return NULL;
    }
    return g_steal_pointer(&response);
}
