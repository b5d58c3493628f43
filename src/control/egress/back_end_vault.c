/* Values in version 2 of the key-value engine of HashiCorp Vault or OpenBao, one path each. */
#include <curl/curl.h>

#include "base/error.h"
#include "base/layout.h"
#include "base/loop.h"
#include "base/sealed.h"
#include "control/control.h"
#include "control/egress/back_end.h"
#include "control/json.h"

#define TIMEOUT_MS 5000L
#define MAX_REPLY_SIZE MIB
#define RENEW_EVERY_MS (10 * 60 * 1000)

typedef struct curl_slist CurlList;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CurlList, curl_slist_free_all)

/* Each thread keeps one, and with it a connection. */
static GPrivate own_handle = G_PRIVATE_INIT(curl_easy_cleanup);

static size_t gather(char *data, size_t one, size_t size, void *reply)
{
    if (buffer_size(reply) + size > MAX_REPLY_SIZE)
        return 0;
    buffer_append(reply, BYTES(data, size));
    return size;
}

static CurlList *make_headers(GError **error)
{
    auto_secret char *token = NULL;
    if (!g_file_get_contents(VAULT_TOKEN_FILE, &token, NULL, error))
        return NULL;
    auto_secret char *login = g_strconcat("X-Vault-Token: ", token, NULL);
    /* With no value, libcurl leaves the header out. */
    g_autofree char *space =
        g_strconcat("X-Vault-Namespace:", control.config->vault_namespace, NULL);
    return curl_slist_append(curl_slist_append(NULL, login), space);
}

static const char *explain(long status)
{
    switch (status) {
    case 403:
        return "its token has expired, or lacks the right";
    case 404:
        return "the value is gone, or vault_mount is no key-value engine of version 2";
    case 503:
        return "it is sealed, or down for maintenance";
    default:
        return "see its log";
    }
}

/* Nothing of a reply is quoted, since it may hold a value. */
static bool call(const char *method, const char *path, Bytes body, Buffer *reply, GError **error)
{
    const char *address = control.config->vault_address;
    if (!*address)
        return fail(error, STATUS_UNAVAILABLE, "the value is in Vault, and vault_address is unset");
    g_autoptr(CurlList) headers = make_headers(error);
    if (!headers)
        return false;
    if (!g_private_get(&own_handle))
        g_private_set(&own_handle, curl_easy_init());
    CURL *handle = g_private_get(&own_handle);

    g_autofree char *url = g_build_path("/", address, "v1", path, NULL);
    curl_easy_setopt(handle, CURLOPT_URL, url);
    curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers);
    if (body.size > 0) {
        curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body.data);
        curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE, (long)body.size);
    }
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
    curl_easy_setopt(handle, CURLOPT_CAINFO, UPSTREAM_AUTHORITIES_FILE);
    curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, TIMEOUT_MS);
    curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, gather);
    curl_easy_setopt(handle, CURLOPT_WRITEDATA, reply);
    CURLcode result = curl_easy_perform(handle);
    long status = 0;
    curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_reset(handle);

    if (result != CURLE_OK)
        return fail(error, STATUS_UNAVAILABLE, "cannot reach Vault: %s",
                    curl_easy_strerror(result));
    return status / 100 == 2 ||
           fail(error, STATUS_UNAVAILABLE, "Vault answered %ld: %s", status, explain(status));
}

static char *path_of(const char *part, const char *tenant, const char *id)
{
    return g_build_path("/", control.config->vault_mount, part, control.config->vault_prefix,
                        *tenant ? "tenants" : "installation", tenant, id, NULL);
}

static bool put(const char *tenant, const char *id, const char *value, GError **error)
{
    auto_secret_buffer Buffer body = {0}, reply = {0};
    g_autoptr(json_t) request = json_pack("{s:{s:s}}", "data", "value", value);
    json_append(request, &body);
    g_autofree char *path = path_of("data", tenant, id);
    return call("POST", path, buffer_bytes(&body), &reply, error);
}

static char *get(const char *tenant, const char *id, GError **error)
{
    auto_secret_buffer Buffer reply = {0};
    g_autofree char *path = path_of("data", tenant, id);
    if (!call("GET", path, NO_BYTES, &reply, error))
        return NULL;
    g_autoptr(json_t) answer = json_parse_object(buffer_bytes(&reply), NULL);
    const char *value;
    if (json_unpack(answer, "{s:{s:{s:s}}}", "data", "data", "value", &value) == 0)
        return g_strdup(value);
    fail(error, STATUS_UNAVAILABLE, "Vault's answer holds no value");
    return NULL;
}

static bool erase(const char *tenant, const char *id, GError **error)
{
    auto_buffer Buffer reply = {0};
    g_autofree char *path = path_of("metadata", tenant, id);
    return call("DELETE", path, NO_BYTES, &reply, error);
}

/* Keeps a periodic token alive. Another kind refuses, and its end shows in the next real call. */
static void renew_token(void)
{
    static int64_t next_ms;
    if (!*control.config->vault_address || now_ms() < next_ms)
        return;
    auto_secret_buffer Buffer reply = {0};
    call("POST", "auth/token/renew-self", bytes_of_text("{}"), &reply, NULL);
    next_ms = now_ms() + RENEW_EVERY_MS;
}

const BackEnd vault_back_end = {"vault", put, get, erase, renew_token};
