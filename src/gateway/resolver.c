/* The c-ares channel lasts only while it is in use, so an idle gateway does not pay for it. */
#include "gateway/resolver.h"

#include <ares.h>
#include <arpa/nameser.h>

#include "base/host.h"
#include "base/loop.h"
#include "base/random.h"
#include "gateway/policy.h"

#define FIRST_TIMEOUT_MS 1500
#define TRIES 2
#define TICK_MS 250
#define IDLE_MS 10000
#define MAX_QUERIES 256
#define EDNS_SIZE 1232

struct Query {
    Resolved resolved; /* NULL once cancelled */
    void *data;
    Buffer reply;
    Deferred delivery;
};

static ares_channel channel;
static GHashTable *watches; /* by descriptor */
static Timer *timer;
static unsigned under_way;

static void on_socket(int events, void *data)
{
    int fd = GPOINTER_TO_INT(data);
    ares_process_fd(channel, events & UV_READABLE ? fd : ARES_SOCKET_BAD,
                    events & UV_WRITABLE ? fd : ARES_SOCKET_BAD);
}

static void on_socket_state(void *unused, int fd, int readable, int writable)
{
    void *key = GINT_TO_POINTER(fd);
    int events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
    Watch *watch = g_hash_table_lookup(watches, key);
    if (!events)
        g_hash_table_remove(watches, key);
    else if (watch)
        watch_set(watch, events);
    else
        g_hash_table_insert(watches, key, watch_new(fd, events, on_socket, key));
}

static void on_timer(void *unused)
{
    if (under_way == 0) {
        g_clear_pointer(&channel, ares_destroy);
        return;
    }
    timer_start(timer, TICK_MS);
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

static bool open_channel(void)
{
    if (!timer) {
        timer = timer_new(on_timer, NULL);
        watches = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)watch_free);
    }
    struct ares_options options = {
        .flags = ARES_FLAG_EDNS,
        .timeout = FIRST_TIMEOUT_MS,
        .tries = TRIES,
        .lookups = "b",
        .sock_state_cb = on_socket_state,
        .ednspsz = EDNS_SIZE,
    };
    if (ares_init_options(&channel, &options,
                          ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                              ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB | ARES_OPT_EDNSPSZ))
        return false;

    g_auto(GStrv) servers = host_split_list(policy_settings()->name_servers);
    g_autofree char *list = g_strjoinv(",", servers);
    if (ares_set_servers_ports_csv(channel, list) != ARES_SUCCESS)
        g_clear_pointer(&channel, ares_destroy);
    return channel != NULL;
}

static void deliver(void *data)
{
    g_autofree Query *query = data;
    if (query->resolved)
        query->resolved(buffer_bytes(&query->reply), query->data);
    buffer_clear(&query->reply);
}

static void on_reply(void *data, int status, int timeouts, unsigned char *reply, int size)
{
    Query *query = data;
    if (reply && size >= NS_HFIXEDSZ)
        buffer_append(&query->reply, BYTES(reply, (size_t)size));
    deferred_schedule(&query->delivery);
    if (--under_way == 0)
        timer_start(timer, IDLE_MS);
}

Query *resolver_ask(const char *name, uint16_t type, Resolved resolved, void *data)
{
    Query *query = g_new(Query, 1);
    *query = (Query){resolved, data, .delivery = {deliver, query}};

    /* An old c-ares would want /dev/urandom for an ID of its own. */
    uint16_t id;
    random_fill(&id, sizeof id);
    unsigned char *message;
    int size;
    if (under_way >= MAX_QUERIES || !(channel || open_channel()) ||
        ares_create_query(name, ns_c_in, type, id, true, &message, &size, EDNS_SIZE)) {
        deferred_schedule(&query->delivery);
        return query;
    }
    if (under_way++ == 0)
        timer_start(timer, TICK_MS);
    ares_send(channel, message, size, on_reply, query);
    ares_free_string(message);
    return query;
}

void query_cancel(Query *query)
{
    query->resolved = NULL;
}
