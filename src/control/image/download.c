/*
 * libcurl neither resolves names nor follows redirects here: it is given one URL and one address,
 * which the operator's policy has passed. Its multi interface lets the reader set the pace.
 */
#include "control/image/download.h"

#include <curl/curl.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/proxy.h"
#include "base/reach.h"
#include "control/image/lookup.h"

#define CONNECT_SECONDS 20L
/* A transfer that stays below a KiB a second for this long is broken. */
#define STALL_SECONDS 60L
#define POLL_MS 1000
#define MAX_REDIRECTS 10
#define MAX_ADDRESSES 4
#define MAX_RESUMES 5
#define RECEIVE_SIZE (64 * KIB)

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

struct Download {
    const Config *config;
    const atomic_bool *abandoned;
    CURLM *multi;
    CURL *easy;
    struct curl_slist *headers, *route;
    char reason[CURL_ERROR_SIZE];

    char *url, *accept, *authorization;
    unsigned resumes;

    /* Of the present request. */
    bool foreign, ended;
    CURLcode result;
    Buffer received;
};

typedef struct {
    const char *url;
    uint64_t offset;
    char *scheme, *authority, *host; /* an address has no brackets */
    uint16_t port;
} Hop;

static void hop_clear(Hop *hop)
{
    g_free(hop->scheme);
    g_free(hop->authority);
    g_free(hop->host);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Hop, hop_clear)

static char *part_of(CURLU *url, CURLUPart part, unsigned flags)
{
    char *text = NULL;
    curl_url_get(url, part, &text, flags);
    char *copy = text ? g_ascii_strdown(text, -1) : NULL;
    curl_free(text);
    return copy;
}

bool download_is_plain(const Config *config, const char *authority)
{
    g_autofree char *setting = g_ascii_strdown(config->plain_http_registries, -1);
    g_auto(GStrv) plain = host_split_list(setting);
    return g_strv_contains((const char *const *)plain, authority);
}

/* No error shows the URL, for a signed one is a secret. */
static bool parse_hop(const Config *config, Hop *hop, GError **error)
{
    g_autoptr(CURLU) url = curl_url();
    if (curl_url_set(url, CURLUPART_URL, hop->url, 0) != CURLUE_OK)
        return fail(error, STATUS_INVALID, "the registry names a URL that is malformed");
    g_autofree char *host = part_of(url, CURLUPART_HOST, 0);
    g_autofree char *port = part_of(url, CURLUPART_PORT, 0);
    hop->scheme = part_of(url, CURLUPART_SCHEME, 0);
    hop->authority = g_strjoin(":", host, port, NULL);
    hop->host = host_split_port(hop->authority, &hop->port);

    bool plain = g_str_equal(hop->scheme, "http");
    if (!hop->host || (!plain && !g_str_equal(hop->scheme, "https")))
        return fail(error, STATUS_INVALID, "the registry names a URL that is not https");
    if (plain && !download_is_plain(config, hop->authority))
        return fail(error, STATUS_FORBIDDEN,
                    "%s has no TLS, and the operator has not listed it in plain_http_registries",
                    hop->authority);
    hop->port = hop->port ? hop->port : plain ? 80 : 443;
    return true;
}

static size_t on_body(char *memory, size_t one, size_t size, void *data)
{
    buffer_append(&((Download *)data)->received, BYTES(memory, size));
    return size;
}

static void add_header(Download *download, const char *name, const char *value)
{
    g_autofree char *line = g_strconcat(name, ": ", value, NULL);
    if (value)
        download->headers = curl_slist_append(download->headers, line);
}

static void stop(Download *download)
{
    curl_multi_remove_handle(download->multi, download->easy);
    curl_easy_reset(download->easy);
    g_clear_pointer(&download->headers, curl_slist_free_all);
    g_clear_pointer(&download->route, curl_slist_free_all);
    buffer_consume(&download->received, buffer_size(&download->received));
    download->ended = false;
    download->result = CURLE_OK;
    download->reason[0] = '\0';
}

static void set_route(Download *download, const Hop *hop, const Ip *address)
{
    const Config *config = download->config;
    CURL *easy = download->easy;
    if (address) {
        g_autofree char *route =
            g_strdup_printf(ip_is_v4(*address) ? "::%s:" : "::[%s]:", ip_text(*address).text);
        download->route = curl_slist_append(NULL, route);
        curl_easy_setopt(easy, CURLOPT_CONNECT_TO, download->route);
    }

    Proxy proxy;
    curl_easy_setopt(easy, CURLOPT_NOPROXY, "");
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    if (!*config->proxy || !proxy_parse(config->proxy, &proxy, NULL) ||
        (address && proxy_is_bypassed(config->no_proxy, hop->host, *address)))
        return;
    g_autofree char *url = g_uri_join(G_URI_FLAGS_NONE, proxy.socks ? "socks5h" : "http", NULL,
                                      proxy.host, proxy.port, "", NULL, NULL);
    curl_easy_setopt(easy, CURLOPT_PROXY, url);
    curl_easy_setopt(easy, CURLOPT_HTTPPROXYTUNNEL, 1L);
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (*proxy.user) {
        curl_easy_setopt(easy, CURLOPT_PROXYUSERNAME, proxy.user);
        curl_easy_setopt(easy, CURLOPT_PROXYPASSWORD, proxy.password);
    }
}

/* Runs the transfer until it has some of the body, or has ended. */
static void advance(Download *download)
{
    while (!download->ended && buffer_size(&download->received) == 0) {
        if (*download->abandoned) {
            download->ended = true;
            download->result = CURLE_ABORTED_BY_CALLBACK;
            return;
        }
        int running = 0, queued;
        curl_multi_perform(download->multi, &running);
        download->ended = running == 0;
        if (download->ended) {
            const CURLMsg *message = curl_multi_info_read(download->multi, &queued);
            download->result = message ? message->data.result : CURLE_FAILED_INIT;
        } else if (buffer_size(&download->received) == 0) {
            curl_multi_poll(download->multi, NULL, 0, POLL_MS, NULL);
        }
    }
}

static const char *reason_of(const Download *download)
{
    return *download->reason ? download->reason : curl_easy_strerror(download->result);
}

/* Returns the status, or 0. Without an address, the proxy gets the name. */
static unsigned ask(Download *download, const Hop *hop, const Ip *address)
{
    stop(download);
    g_autofree char *range = g_strdup_printf("bytes=%" G_GUINT64_FORMAT "-", hop->offset);
    add_header(download, "Range", hop->offset ? range : NULL);
    add_header(download, "Accept", download->accept);
    add_header(download, "Authorization", download->foreign ? NULL : download->authorization);

    CURL *easy = download->easy;
    curl_easy_setopt(easy, CURLOPT_URL, hop->url);
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, download->headers);
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "space/" SPACE_VERSION);
    /* Over HTTP/2 libcurl may hold a whole window, of many MiB, and old releases stall. */
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(easy, CURLOPT_CAINFO, UPSTREAM_AUTHORITIES_FILE);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, (long)KIB);
    curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, (long)RECEIVE_SIZE);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, download->reason);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, download);
    set_route(download, hop, address);
    curl_multi_add_handle(download->multi, easy);
    advance(download);

    long status = 0;
    curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
    return (unsigned)status;
}

/* Those that the policy permits. Empty if the name is left to the proxy. */
static GArray *find_addresses(const Config *config, const Hop *hop, GError **error)
{
    g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(Ip));
    char name[HOST_SIZE];
    Ip address = {0};
    if (ip_parse(hop->host, &address)) {
        g_array_append_val(addresses, address);
    } else if (!host_normalise(bytes_of_text(hop->host), name)) {
        fail(error, STATUS_INVALID, "\"%.300s\" is no host name", hop->host);
        return NULL;
    } else if (config->proxy_resolves && strchr(name, '.') && !host_matches("*.localhost", name) &&
               !proxy_is_bypassed(config->no_proxy, name, address)) {
        return g_steal_pointer(&addresses);
    } else {
        g_array_unref(addresses);
        if (!(addresses = lookup_addresses(config->name_servers, name, error)))
            return NULL;
    }

    for (unsigned i = addresses->len; i-- > 0;)
        if (!reach_permits(config->allow_private, g_array_index(addresses, Ip, i), hop->port))
            g_array_remove_index(addresses, i);
    if (addresses->len > 0)
        return g_steal_pointer(&addresses);
    fail(error, STATUS_FORBIDDEN,
         "%s is at a private address, which the operator has not opened in allow_private",
         hop->authority);
    return NULL;
}

static unsigned visit(Download *download, const Hop *hop, GError **error)
{
    g_autoptr(GArray) addresses = find_addresses(download->config, hop, error);
    if (!addresses)
        return 0;
    unsigned status = addresses->len ? 0 : ask(download, hop, NULL);
    for (unsigned i = 0; !status && i < MIN(addresses->len, MAX_ADDRESSES); i++)
        status = ask(download, hop, &g_array_index(addresses, Ip, i));
    if (!status)
        fail(error, STATUS_UNAVAILABLE, "cannot reach %s: %s%s", hop->authority,
             reason_of(download),
             download->result == CURLE_SSL_CONNECT_ERROR
                 ? " (the operator lists a registry without TLS in plain_http_registries)"
                 : "");
    return status;
}

static unsigned follow(Download *download, uint64_t offset, GError **error)
{
    g_autofree char *url = g_strdup(download->url);
    g_autofree char *first_origin = NULL;
    for (unsigned redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
        g_auto(Hop) hop = {url, offset};
        if (!parse_hop(download->config, &hop, error))
            return 0;
        g_autofree char *origin = g_strdup_printf("%s %s %u", hop.scheme, hop.host, hop.port);
        first_origin = first_origin ? first_origin : g_strdup(origin);
        download->foreign = !g_str_equal(origin, first_origin);
        unsigned status = visit(download, &hop, error);
        if (status / 100 != 3)
            return status;

        /* libcurl works the next URL out only at the end of the response. */
        for (size_t size = 0; !download->ended && size < MIB; advance(download)) {
            size += buffer_size(&download->received);
            buffer_consume(&download->received, buffer_size(&download->received));
        }
        const char *next = NULL;
        curl_easy_getinfo(download->easy, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return status;
        g_free(url);
        url = g_strdup(next);
    }
    fail(error, STATUS_UNAVAILABLE, "the registry redirects more than %d times", MAX_REDIRECTS);
    return 0;
}

static void forget_request(Download *download)
{
    g_free(download->url);
    g_free(download->accept);
    g_free(download->authorization);
}

unsigned download_get(Download *download, const char *url, const char *accept,
                      const char *authorization, GError **error)
{
    forget_request(download);
    download->url = g_strdup(url);
    download->accept = g_strdup(accept);
    download->authorization = g_strdup(authorization);
    download->resumes = 0;
    return follow(download, 0, error);
}

const char *download_challenge(Download *download, size_t index)
{
    struct curl_header *header;
    return !download->foreign && curl_easy_header(download->easy, "WWW-Authenticate", index,
                                                  CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : NULL;
}

static bool resume(Download *download, uint64_t offset, GError **error)
{
    g_autofree char *reason = g_strdup(reason_of(download));
    return (!*download->abandoned && download->resumes++ < MAX_RESUMES &&
            follow(download, offset, NULL) == (offset ? 206 : 200)) ||
           fail(error, STATUS_UNAVAILABLE, "the download broke off: %s", reason);
}

static bool read_body(void *data, uint64_t offset, Bytes *bytes, GError **error)
{
    Download *download = data;
    for (advance(download); buffer_size(&download->received) == 0 && download->result != CURLE_OK;)
        if (!resume(download, offset, error))
            return false;
    /* The memory stays as it is until the transfer next runs. */
    *bytes = buffer_bytes(&download->received);
    buffer_consume(&download->received, bytes->size);
    return true;
}

Source download_body(Download *download)
{
    return (Source){read_body, download};
}

Download *download_new(const Config *config, const atomic_bool *abandoned)
{
    Download *download = g_new(Download, 1);
    *download = (Download){config, abandoned, curl_multi_init(), curl_easy_init()};
    if (!download->multi || !download->easy)
        g_error("cannot start libcurl");
    return download;
}

void download_free(Download *download)
{
    stop(download);
    curl_easy_cleanup(download->easy);
    curl_multi_cleanup(download->multi);
    forget_request(download);
    buffer_clear(&download->received);
    g_free(download);
}
