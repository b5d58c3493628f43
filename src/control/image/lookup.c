#include "control/image/lookup.h"

#include <ares.h>
#include <poll.h>

#include "base/error.h"
#include "base/host.h"

#define QUERY_TIMEOUT_MS 2000
#define QUERY_TRIES 3
#define POLL_MS 250

typedef struct {
    GArray *sockets; /* of struct pollfd */
    GArray *addresses;
    bool done;
    int status;
} Lookup;

static void on_socket(void *data, ares_socket_t fd, int readable, int writable)
{
    GArray *sockets = ((Lookup *)data)->sockets;
    for (unsigned i = 0; i < sockets->len; i++)
        if (g_array_index(sockets, struct pollfd, i).fd == fd)
            g_array_remove_index_fast(sockets, i);
    struct pollfd wanted = {fd, (short)((readable ? POLLIN : 0) | (writable ? POLLOUT : 0))};
    if (wanted.events)
        g_array_append_val(sockets, wanted);
}

static void on_answer(void *data, int status, int timeouts, struct ares_addrinfo *answer)
{
    Lookup *lookup = data;
    lookup->done = true;
    lookup->status = status;
    if (!answer)
        return;
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next) {
        Ip address = ip_of_socket(node->ai_addr, NULL);
        g_array_append_val(lookup->addresses, address);
    }
    ares_freeaddrinfo(answer);
}

static void take_turn(ares_channel channel, const GArray *sockets)
{
    ares_socket_t readable = ARES_SOCKET_BAD, writable = ARES_SOCKET_BAD;
    struct pollfd *fds = (struct pollfd *)sockets->data;
    poll(fds, sockets->len, POLL_MS);
    for (unsigned i = 0; i < sockets->len; i++) {
        readable = fds[i].revents & ~POLLOUT ? fds[i].fd : readable;
        writable = fds[i].revents & POLLOUT ? fds[i].fd : writable;
    }
    ares_process_fd(channel, readable, writable);
}

static int run(Lookup *lookup, const char *servers, const char *name)
{
    ares_channel channel;
    struct ares_options options = {.timeout = QUERY_TIMEOUT_MS,
                                   .tries = QUERY_TRIES,
                                   .sock_state_cb = on_socket,
                                   .sock_state_cb_data = lookup};
    int status = ares_init_options(&channel, &options,
                                   ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS)
        return status;
    g_auto(GStrv) list = host_split_list(servers);
    g_autofree char *csv = g_strjoinv(",", list);
    if (!*csv || (status = ares_set_servers_ports_csv(channel, csv)) == ARES_SUCCESS) {
        ares_getaddrinfo(channel, name, NULL, &(struct ares_addrinfo_hints){0}, on_answer, lookup);
        while (!lookup->done)
            take_turn(channel, lookup->sockets);
        status = lookup->status;
    }
    ares_destroy(channel);
    return status;
}

GArray *lookup_addresses(const char *servers, const char *name, GError **error)
{
    g_autoptr(GArray) sockets = g_array_new(FALSE, FALSE, sizeof(struct pollfd));
    g_autoptr(GArray) addresses = g_array_new(FALSE, FALSE, sizeof(Ip));
    int status = run(&(Lookup){sockets, addresses}, servers, name);
    if (addresses->len > 0)
        return g_steal_pointer(&addresses);
    fail(error, STATUS_UNAVAILABLE, "cannot look up %s: %s", name,
         ares_strerror(status ? status : ARES_ENODATA));
    return NULL;
}
