#include "control/guest_query.h"

#include "base/error.h"
#include "control/guest_task.h"
#include "wire/link.h"

#define TIMEOUT_US (10 * G_TIME_SPAN_SECOND)
#define MAX_ITEMS 20000
#define MAX_TOTAL_SIZE (8 * MIB)

GPtrArray *guest_query(const char *sandbox, GuestOp op, GError **error)
{
    g_autoptr(GPtrArray) items = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_autoptr(GuestTask) task = guest_task_start(sandbox, op, NULL);
    int64_t deadline = g_get_monotonic_time() + TIMEOUT_US;
    size_t total_size = 0;
    Bytes payload;
    for (uint8_t tag; (tag = guest_task_next(task, deadline, &payload));) {
        total_size += payload.size;
        if (tag != TAG_ITEM || items->len == MAX_ITEMS || total_size > MAX_TOTAL_SIZE) {
            fail(error, STATUS_INTERNAL, "the guest's answer is malformed or too large");
            return NULL;
        }
        g_ptr_array_add(items, g_bytes_new(payload.data, payload.size));
    }
    return guest_task_result(task, NULL, NULL, error) ? g_steal_pointer(&items) : NULL;
}

bool guest_query_decode(const GPtrArray *items, unsigned index, const Schema *schema, void *item,
                        GError **error)
{
    return message_decode(schema, bytes_of_gbytes(items->pdata[index]), item) ||
           fail(error, STATUS_INTERNAL, "the guest's answer is malformed");
}
