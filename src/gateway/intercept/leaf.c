#include "gateway/intercept/leaf.h"

#include "base/error.h"
#include "base/loop.h"

#define MAX_LEAVES 32
/* No guest is shown one that is about to expire. */
#define RENEWAL_MS (60 * 60 * 1000)

typedef struct {
    char *host;
    SSL_CTX *context;
    int64_t expires_ms;
} Leaf;

static GQueue leaves; /* the last used first */

static int compare_host(const void *leaf, const void *host)
{
    return strcmp(((const Leaf *)leaf)->host, host);
}

SSL_CTX *leaf_find(const char *host)
{
    GList *link = g_queue_find_custom(&leaves, host, compare_host);
    const Leaf *leaf = link ? link->data : NULL;
    if (!leaf || now_ms() > leaf->expires_ms - RENEWAL_MS)
        return NULL;
    g_queue_unlink(&leaves, link);
    g_queue_push_head_link(&leaves, link);
    return leaf->context;
}

static void forget(GList *link)
{
    g_autofree Leaf *leaf = link->data;
    g_queue_delete_link(&leaves, link);
    SSL_CTX_free(leaf->context);
    g_free(leaf->host);
}

SSL_CTX *leaf_add(const char *host, Bytes reply, GError **error)
{
    LeafIdentity issued;
    if (!message_decode(&leaf_identity_schema, reply, &issued)) {
        fail(error, STATUS_INTERNAL, "the certificate for %s is malformed", host);
        return NULL;
    }
    g_autoptr(Identity) identity = identity_decode(issued.certificate, issued.key, error);
    SSL_CTX *context = identity ? tls_server_context_for(identity, error) : NULL;
    if (!context)
        return NULL;

    GList *former = g_queue_find_custom(&leaves, host, compare_host);
    if (former || leaves.length == MAX_LEAVES)
        forget(former ? former : leaves.tail);
    Leaf *leaf = g_new(Leaf, 1);
    *leaf = (Leaf){g_strdup(host), context, issued.expires_ms};
    g_queue_push_head(&leaves, leaf);
    return context;
}
