#include "gateway/policy.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <unistd.h>

#include "base/error.h"
#include "base/proxy.h"
#include "base/reach.h"
#include "base/tls.h"
#include "gateway/names.h"
#include "wire/manager.h"

#define READ_SIZE (64 * KIB)

static EgressPolicy policy = {.deny_by_default = true, .proxy = ""};
static EgressSettings settings = {"", "", "", ""};
static Buffer policy_bytes, settings_bytes;
static bool known;
static GQueue watchers;
static GList *next_watcher;

const EgressPolicy *policy_current(void)
{
    return &policy;
}

const EgressSettings *policy_settings(void)
{
    return &settings;
}

bool policy_is_known(void)
{
    return known;
}

/* `message` then borrows from `kept`. */
static void keep(const Schema *schema, Bytes valid, Buffer *kept, void *message)
{
    buffer_clear(kept);
    buffer_append(kept, valid);
    if (!message_decode(schema, buffer_bytes(kept), message))
        g_assert_not_reached();
}

bool policy_set_settings(Bytes bytes, GError **error)
{
    if (!message_decode(&egress_settings_schema, bytes, &(EgressSettings){0}))
        return fail(error, STATUS_UNSUPPORTED, "the gateway cannot read the network settings");
    keep(&egress_settings_schema, bytes, &settings_bytes, &settings);
    return true;
}

static bool decode_whole(Bytes bytes, EgressPolicy *decoded)
{
    if (!message_decode(&egress_policy_schema, bytes, decoded))
        return false;
    Bytes rest = decoded->rules;
    while (message_list_next(&egress_rule_schema, &rest, &(EgressRule){0}))
        continue;
    return rest.size == 0;
}

bool policy_set(Bytes bytes, GError **error)
{
    EgressPolicy offered;
    if (!decode_whole(bytes, &offered))
        return fail(error, STATUS_UNSUPPORTED, "the gateway cannot read the network policy");
    if (offered.revision < policy.revision)
        return true;
    keep(&egress_policy_schema, bytes, &policy_bytes, &policy);
    known = true;

    for (GList *link = watchers.head; link; link = next_watcher) {
        PolicyWatcher *watcher = link->data;
        next_watcher = link->next;
        watcher->changed(watcher->data);
    }
    return true;
}

void policy_watch(PolicyWatcher *watcher)
{
    watcher->link.data = watcher;
    g_queue_push_head_link(&watchers, &watcher->link);
}

void policy_unwatch(PolicyWatcher *watcher)
{
    if (!watcher->link.data)
        return;
    if (next_watcher == &watcher->link)
        next_watcher = next_watcher->next;
    g_queue_unlink(&watchers, &watcher->link);
    watcher->link.data = NULL;
}

bool policy_reaches(const Destination *destination)
{
    /* Nothing is ever sent to a stand-in: only its name goes on, to a proxy. */
    return (*destination->host && names_is_stand_in(destination->address)) ||
           reach_permits(settings.allow_private, destination->address, destination->port);
}

Verdict policy_judge(const Destination *destination, EgressProtocol protocol)
{
    Verdict verdict = egress_judge_connection(&policy, destination, protocol);
    return verdict.allow && !policy_reaches(destination) ? (Verdict){.rule = RULE_PRIVATE}
                                                         : verdict;
}

bool policy_uses_operators_proxy(const Destination *destination)
{
    /* A name that the guest merely claims must not take it past the proxy. */
    return *settings.proxy && !ip_is_loopback(destination->address) &&
           !proxy_is_bypassed(settings.no_proxy, names_vouch(destination) ? destination->host : "",
                              destination->address);
}

bool policy_uses_proxy(const Destination *destination)
{
    return *policy.proxy || policy_uses_operators_proxy(destination);
}

static bool last_proxy(Proxy *proxy)
{
    return proxy_parse(*policy.proxy ? policy.proxy : settings.proxy, proxy, NULL);
}

bool policy_uses_http_proxy(const Destination *destination)
{
    Proxy proxy;
    return policy_uses_proxy(destination) && last_proxy(&proxy) && !proxy.socks;
}

char *policy_proxy_authorization(void)
{
    Proxy proxy;
    return last_proxy(&proxy) ? proxy_authorization(&proxy) : NULL;
}

static uint32_t lower(uint32_t of_sandbox, uint32_t of_operator)
{
    return of_sandbox ? MIN(of_sandbox, of_operator) : of_operator;
}

uint32_t policy_max_connections(void)
{
    return lower(policy.max_connections, settings.max_connections);
}

uint32_t policy_kib_per_second(void)
{
    return lower(policy.kib_per_second, settings.kib_per_second);
}

static bool add_authorities(SSL_CTX *context, GError **error)
{
    auto_buffer Buffer pem = {0};
    for (ssize_t size = 1; size > 0; buffer_commit(&pem, (size_t)size))
        if ((size = pread(GATEWAY_FD_AUTHORITIES, buffer_reserve(&pem, READ_SIZE), READ_SIZE,
                          (off_t)buffer_size(&pem))) < 0)
            return fail_errno(error, "cannot read the certificate authorities");

    g_autoptr(BIO) bio = BIO_new_mem_buf(buffer_bytes(&pem).data, (int)buffer_size(&pem));
    for (X509 *one; (one = PEM_read_bio_X509(bio, NULL, NULL, NULL)); X509_free(one))
        X509_STORE_add_cert(SSL_CTX_get_cert_store(context), one);
    ERR_clear_error();
    return true;
}

SSL_CTX *policy_upstream_tls(GError **error)
{
    static SSL_CTX *context;
    if (!context && (context = tls_client_context(NULL, error)) && !add_authorities(context, error))
        g_clear_pointer(&context, SSL_CTX_free);
    return context;
}
