#include "control/guest_query.h"

#include "base/error.h"
#include "base/workers.h"
#include "control/guest_call.h"
#include "wire/link.h"

#define TIMEOUT_MS 10000
#define MAX_ITEMS 20000
#define MAX_TOTAL_SIZE (8 * MIB)

typedef struct {
    const char *sandbox;
    GuestOp op;
    GuestCall *call;
    Timer *timer;
    GPtrArray *items;
    size_t total_size;
    GError *error;
    Latch done;
} GuestQuery;

static void on_closed(Bytes reply, const GError *error, void *data)
{
    GuestQuery *query = data;
    timer_free(query->timer);
    if (error)
        query->error = g_error_copy(error);
    latch_open(&query->done);
}

static void give_up(GuestQuery *query, Status status, const char *message)
{
    g_autoptr(GError) error = g_error_new_literal(SPACE_ERROR, status, message);
    guest_call_cancel(query->call);
    on_closed(NO_BYTES, error, query);
}

static void on_timeout(void *query)
{
    give_up(query, STATUS_TIMEOUT, "the guest does not answer");
}

static void on_message(uint8_t tag, Bytes payload, void *data)
{
    GuestQuery *query = data;
    query->total_size += payload.size;
    if (tag != TAG_ITEM || query->items->len == MAX_ITEMS || query->total_size > MAX_TOTAL_SIZE)
        give_up(query, STATUS_INTERNAL, "the guest's answer is malformed or too large");
    else
        g_ptr_array_add(query->items, g_bytes_new(payload.data, payload.size));
}

static void on_route(Route *route, const GError *error, void *data)
{
    static const GuestCallHandler handler = {.message = on_message, .closed = on_closed};
    GuestQuery *query = data;
    if (error) {
        on_closed(NO_BYTES, error, query);
        return;
    }
    query->call = guest_call_start(route, query->op, NULL, &handler, query);
    query->timer = timer_new(on_timeout, query);
    timer_start(query->timer, TIMEOUT_MS);
}

static void start_query(void *data)
{
    GuestQuery *query = data;
    route_resolve(query->sandbox, on_route, query);
}

GPtrArray *guest_query(const char *sandbox, GuestOp op, GError **error)
{
    g_autoptr(GPtrArray) items = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    GuestQuery query = {sandbox, op, .items = items};
    loop_post(start_query, &query);
    latch_wait(&query.done);
    latch_clear(&query.done);
    if (!query.error)
        return g_steal_pointer(&items);
    g_propagate_error(error, query.error);
    return NULL;
}

bool guest_query_decode(const GPtrArray *items, unsigned index, const Schema *schema, void *item,
                        GError **error)
{
    return message_decode(schema, bytes_of_gbytes(items->pdata[index]), item) ||
           fail(error, STATUS_INTERNAL, "the guest's answer is malformed");
}
