#include "gateway/names.h"

#include <ares.h>
#include <arpa/nameser.h>

#include "base/proxy.h"
#include "gateway/dns_message.h"
#include "gateway/policy.h"
#include "gateway/resolver.h"

#define MAX_PAIRS 4096
/* So that the connection which follows a guest's query needs no second one. */
#define MIN_TTL 5
#define MAX_TTL 300
/* Programs keep an address far longer than they should. */
#define REMEMBERED_SECONDS 3600
#define STAND_IN_PREFIX 0xf0000000U
#define STAND_IN_MASK 0xf8000000U

typedef struct {
    Ip address;
    int64_t expires; /* as seconds() */
    char name[];
} Pair;

struct Lookup {
    char name[HOST_SIZE];
    LookupFlags flags;
    LookedUp looked_up;
    void *data;
    uint16_t type;
    Query *query;
    Addresses found;
    Deferred at_once;
};

static GQueue pairs; /* newest first */

static int64_t seconds(void)
{
    return g_get_monotonic_time() / G_TIME_SPAN_SECOND;
}

static GList *find_pair(const char *name, Ip address)
{
    for (GList *link = pairs.head; link; link = link->next) {
        const Pair *pair = link->data;
        if (ip_equal(pair->address, address) && g_str_equal(pair->name, name))
            return link;
    }
    return NULL;
}

static void learn(const char *name, Ip address, uint32_t ttl)
{
    GList *old = find_pair(name, address);
    if (!old && pairs.length == MAX_PAIRS)
        old = pairs.tail;
    if (old) {
        g_free(old->data);
        g_queue_delete_link(&pairs, old);
    }
    Pair *pair = g_malloc(sizeof *pair + strlen(name) + 1);
    *pair = (Pair){address, seconds() + ttl};
    memcpy(pair->name, name, strlen(name) + 1);
    g_queue_push_head(&pairs, pair);
}

Addresses names_current(const char *name)
{
    Addresses addresses = {0};
    int64_t now = seconds();
    for (GList *link = pairs.head; link && addresses.count < MAX_ADDRESSES; link = link->next) {
        const Pair *pair = link->data;
        if (pair->expires > now && g_str_equal(pair->name, name))
            addresses.items[addresses.count++] = pair->address;
    }
    return addresses;
}

bool names_vouch(const Destination *destination)
{
    return find_pair(destination->host, destination->address) != NULL;
}

void names_recall(Destination *destination, EgressProtocol protocol)
{
    Destination candidate = *destination;
    int64_t oldest = seconds() - REMEMBERED_SECONDS;
    for (GList *link = pairs.head; link; link = link->next) {
        const Pair *pair = link->data;
        if (!ip_equal(pair->address, destination->address) ||
            (pair->expires < oldest && !names_is_stand_in(pair->address)))
            continue;
        g_strlcpy(candidate.host, pair->name, HOST_SIZE);
        bool allowed = egress_judge_connection(policy_current(), &candidate, protocol).allow;
        if (allowed || !*destination->host)
            *destination = candidate;
        if (allowed)
            return;
    }
}

Ip names_stand_in(const char *name)
{
    /* The multiplier spreads the hashes of similar names. */
    uint32_t host = g_str_hash(name) * 2654435761U & ~STAND_IN_MASK;
    Ip address = ip_of_v4((struct in_addr){htonl(STAND_IN_PREFIX | host)});
    learn(name, address, 0);
    return address;
}

bool names_is_stand_in(Ip address)
{
    return ip_is_v4(address) && (ntohl(ip_v4(address).s_addr) & STAND_IN_MASK) == STAND_IN_PREFIX;
}

void lookup_cancel(Lookup *lookup)
{
    g_clear_pointer(&lookup->query, query_cancel);
    deferred_cancel(&lookup->at_once);
    g_free(lookup);
}

static void finish(Lookup *lookup, LookupResult result)
{
    Lookup finished = *lookup;
    lookup_cancel(lookup);
    finished.looked_up(result, &finished.found, finished.data);
}

static void finish_found(void *lookup)
{
    finish(lookup, LOOKUP_FOUND);
}

static Addresses only(Ip address)
{
    return (Addresses){{address}, 1, MIN_TTL};
}

static Addresses read_addresses(Bytes reply, uint16_t type)
{
    Addresses addresses = {.ttl = MAX_TTL};
    struct ares_addrttl v4[MAX_ADDRESSES];
    struct ares_addr6ttl v6[MAX_ADDRESSES];
    int count = MAX_ADDRESSES;
    int status = type == ns_t_a
                     ? ares_parse_a_reply(reply.data, (int)reply.size, NULL, v4, &count)
                     : ares_parse_aaaa_reply(reply.data, (int)reply.size, NULL, v6, &count);
    for (int i = 0; status == ARES_SUCCESS && i < count; i++) {
        Ip *address = &addresses.items[addresses.count];
        if (type == ns_t_a)
            *address = ip_of_v4(v4[i].ipaddr);
        else
            memcpy(address, &v6[i].ip6addr, sizeof *address);
        addresses.ttl = MIN(addresses.ttl, (uint32_t)(type == ns_t_a ? v4[i].ttl : v6[i].ttl));
        /* A name server must not pass its name off as one that is left to the proxy. */
        addresses.count += !names_is_stand_in(*address);
    }
    return addresses;
}

static void on_resolved(Bytes reply, void *data)
{
    Lookup *lookup = data;
    lookup->query = NULL;
    int code = reply.size > 0 ? dns_reply_code(reply) : ns_r_servfail;
    if (code == ns_r_noerror)
        lookup->found = read_addresses(reply, lookup->type);
    for (size_t i = lookup->found.count; i-- > 0;)
        learn(lookup->name, lookup->found.items[i], MAX(lookup->found.ttl, MIN_TTL));

    if (lookup->found.count > 0) {
        finish_found(lookup);
    } else if (code == ns_r_noerror && lookup->type == ns_t_a) {
        lookup->query = resolver_ask(lookup->name, lookup->type = ns_t_aaaa, on_resolved, lookup);
    } else if (*policy_current()->proxy &&
               !(lookup->flags & (LOOKUP_OF_OPERATORS | LOOKUP_OF_OWN))) {
        /* It may be a name within the network of the sandbox's own proxy. */
        lookup->found = only(names_stand_in(lookup->name));
        finish_found(lookup);
    } else {
        finish(lookup, code == ns_r_noerror    ? LOOKUP_NO_ADDRESS
                       : code == ns_r_nxdomain ? LOOKUP_NO_NAME
                                               : LOOKUP_FAILED);
    }
}

static Addresses find_without_asking(const char *host, LookupFlags flags)
{
    const EgressSettings *settings = policy_settings();
    Ip address;
    if (ip_parse(host, &address))
        return only(address);
    if (g_str_equal(host, "localhost") || g_str_has_suffix(host, ".localhost")) {
        address = ip_of_v4((struct in_addr){htonl(INADDR_LOOPBACK)});
        learn(host, address, MIN_TTL);
        return only(address);
    }
    if (settings->proxy_resolves && !(flags & LOOKUP_OF_OPERATORS) &&
        !proxy_is_bypassed(settings->no_proxy, host, (Ip){0}))
        return only(names_stand_in(host));
    return flags & LOOKUP_CACHED ? names_current(host) : (Addresses){0};
}

Lookup *names_look_up(const char *host, LookupFlags flags, LookedUp looked_up, void *data)
{
    Lookup *lookup = g_new(Lookup, 1);
    *lookup = (Lookup){"",
                       flags,
                       looked_up,
                       data,
                       ns_t_a,
                       .found = find_without_asking(host, flags),
                       .at_once = {finish_found, lookup}};
    g_strlcpy(lookup->name, host, sizeof lookup->name);
    if (lookup->found.count > 0)
        deferred_schedule(&lookup->at_once);
    else
        lookup->query = resolver_ask(host, lookup->type, on_resolved, lookup);
    return lookup;
}
