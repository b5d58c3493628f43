#include "control/volume/change.h"

#include <errno.h>

#include "base/error.h"
#include "base/workers.h"

/* Only another control plane can come between the reading and the writing. */
#define MAX_ATTEMPTS 100

typedef struct {
    uint64_t generation, id, subject;
} Receipt;

void change_clear(Change *change)
{
    transaction_clear(&change->transaction);
}

static bool read_number(const DbValue *row, void *number)
{
    *(uint64_t *)number = (uint64_t)row[0].number;
    return false;
}

bool select_number(DbStatement statement, uint64_t *number, GError **error)
{
    return db_read(statement, read_number, number, error);
}

static bool read_receipt(const DbValue *row, void *receipt)
{
    *(Receipt *)receipt =
        (Receipt){(uint64_t)row[0].number, (uint64_t)row[1].number, (uint64_t)row[2].number};
    return false;
}

static bool get_receipt(const Change *change, Receipt *last, GError **error)
{
    const VolumeRequest *request = change->request;
    if (!db_read(DB_STATEMENT("SELECT generation, id, subject FROM volume_receipts"
                              " WHERE sandbox = ?1 AND slot = ?2",
                              DB_TEXT_OF(change->sandbox), DB_NUMBER_OF(request->slot)),
                 read_receipt, last, error))
        return false;
    /* A first attempt that was held up has been overtaken by the second, and by what followed. */
    return last->generation != request->generation || last->id <= request->id ||
           volume_refuse(error, EIO);
}

static void put_receipt(Change *change)
{
    const VolumeRequest *request = change->request;
    transaction_add(&change->transaction,
                    DB_STATEMENT("INSERT INTO volume_receipts VALUES (?1, ?2, ?3, ?4, ?5)"
                                 " ON CONFLICT (sandbox, slot) DO UPDATE"
                                 " SET generation = ?3, id = ?4, subject = ?5",
                                 DB_TEXT_OF(change->sandbox), DB_NUMBER_OF(request->slot),
                                 DB_NUMBER_OF(request->generation), DB_NUMBER_OF(request->id),
                                 DB_NUMBER_OF(change->subject)));
}

static bool attempt(Change *change, ChangeStep *step, void *data, GError **error)
{
    Volume *volume = &change->volume;
    Receipt last = {0};
    transaction_clear(&change->transaction);
    change->unfinished = false;
    if (!volume_get(NULL, change->request->volume, volume, error) ||
        (change->sandbox && !get_receipt(change, &last, error)))
        return false;
    if (last.id && last.id == change->request->id) {
        change->subject = last.subject;
        return true;
    }

    change->now_ns = g_get_real_time() * 1000;
    change->subject = 0;
    volume->revision++;
    CHANGE_ADD(change, "UPDATE volumes SET revision = ?2 WHERE id = ?1 AND revision = ?2 - 1",
               DB_NUMBER_OF(volume->revision));
    if (!step(change, data, error))
        return false;
    CHANGE_ADD(change, "UPDATE volumes SET bytes = ?2, files = ?3 WHERE id = ?1",
               DB_NUMBER_OF(volume->bytes), DB_NUMBER_OF(volume->files));
    if (change->sandbox && !change->unfinished)
        put_receipt(change);
    change->made = transaction_commit(&change->transaction, true, error);
    return change->made;
}

static bool make_part(Change *change, ChangeStep *step, void *data, GError **error)
{
    LOCK_NAME(change->request->volume);
    for (int attempts = 1;; attempts++) {
        g_autoptr(GError) fault = NULL;
        if (attempt(change, step, data, &fault))
            return true;
        if (error_status(fault) != STATUS_CONFLICT || attempts == MAX_ATTEMPTS) {
            g_propagate_error(error, g_steal_pointer(&fault));
            return false;
        }
    }
}

bool change_make(Change *change, ChangeStep *step, void *data, GError **error)
{
    for (; make_part(change, step, data, error); g_thread_yield())
        if (!change->unfinished)
            return true;
    return false;
}
