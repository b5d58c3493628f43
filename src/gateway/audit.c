#include "gateway/audit.h"

#include "base/log.h"
#include "gateway/uplink.h"

#define BATCH_MS 250
#define MAX_WAITING 1024
/* For entries that allow, and again for those that deny. All sandboxes share one database. */
#define BUDGET 5000
#define REFILL_PER_SECOND 100
#define MAX_TEXT_SIZE 512
#define RULE_OVERFLOW "too many entries to list"

/* All that are the same but for their time. */
typedef struct {
    GBytes *same; /* an AuditEntry with no time and no repeats */
    int64_t first_ms;
    uint32_t repeats;
} Fold;

typedef struct {
    Callback done;
    void *data;
} Flush;

static GQueue waiting;
static GHashTable *folds;
static GQueue flushes, flushes_of_batch;
static Question *batch;
static Timer *timer;

static void send_batch(void *unused);

static void finish_flushes(void)
{
    for (Flush *flush; (flush = g_queue_pop_head(&flushes_of_batch)); g_free(flush))
        flush->done(flush->data);
}

static void on_answered(Bytes reply, const GError *error, void *unused)
{
    batch = NULL;
    if (error)
        log_warning("lost entries of the audit log: %s", error->message);
    finish_flushes();
    if (flushes.length > 0)
        send_batch(NULL);
    else if (waiting.length > 0)
        timer_start(timer, BATCH_MS);
}

static void send_batch(void *unused)
{
    if (batch)
        return;
    flushes_of_batch = flushes;
    g_queue_init(&flushes);
    if (waiting.length == 0) {
        finish_flushes();
        return;
    }

    auto_buffer Buffer list = {0};
    g_hash_table_remove_all(folds);
    for (Fold *fold; (fold = g_queue_pop_head(&waiting)); g_free(fold)) {
        g_autoptr(GBytes) same = fold->same;
        AuditEntry entry;
        if (!message_decode(&audit_entry_schema, bytes_of_gbytes(same), &entry))
            g_assert_not_reached();
        entry.time_ms = fold->first_ms;
        entry.repeats = fold->repeats;
        message_list_add(&audit_entry_schema, &entry, &list);
    }
    batch = uplink_ask(UPLINK_AUDIT, buffer_bytes(&list), on_answered, NULL);
}

/* Each budget is kept as the time at which it is whole again. */
static bool spend(bool allowed)
{
    static gint64 whole_at[2];
    const gint64 cost = G_USEC_PER_SEC / REFILL_PER_SECOND, now = g_get_monotonic_time();
    gint64 then = MAX(whole_at[allowed], now) + cost;
    if (then > now + BUDGET * cost)
        return false;
    whole_at[allowed] = then;
    return true;
}

static bool add(const AuditEntry *entry, bool even_if_full)
{
    auto_buffer Buffer buffer = {0};
    Bytes encoded = message_encode(&audit_entry_schema, entry, &buffer);
    g_autoptr(GBytes) same = g_bytes_new(encoded.data, encoded.size);
    Fold *fold = g_hash_table_lookup(folds, same);
    if (fold) {
        fold->repeats++;
        return true;
    }
    if (!even_if_full && (waiting.length >= MAX_WAITING || !spend(entry->allowed)))
        return false;

    fold = g_new(Fold, 1);
    *fold = (Fold){g_steal_pointer(&same), now_ms()};
    g_hash_table_insert(folds, fold->same, fold);
    g_queue_push_tail(&waiting, fold);
    if (waiting.length == 1)
        timer_start(timer, BATCH_MS);
    return true;
}

/* The control plane mends bad UTF-8, which here would make a batch too large to send. */
static char *shorten(const char *text, const char *stops)
{
    return text ? g_strndup(text, MIN(strcspn(text, stops), MAX_TEXT_SIZE)) : NULL;
}

void audit_record(const Destination *destination, EgressProtocol protocol, bool allowed,
                  const char *rule, const char *method, const char *target)
{
    if (!folds) {
        folds = g_hash_table_new(g_bytes_hash, g_bytes_equal);
        timer = timer_new(send_batch, NULL);
    }
    IpText address = ip_text(destination->address);
    g_autofree char *path = shorten(target, "?#"), *verb = shorten(method, "");
    g_autofree char *reason = shorten(rule, "");
    AuditEntry entry = {
        .allowed = allowed,
        .protocol = protocol,
        .host = destination->host,
        .address = protocol == EGRESS_DNS ? "" : address.text,
        .port = destination->port,
        .method = verb,
        .path = path,
        .rule = reason,
    };
    if (!add(&entry, false))
        add(&(AuditEntry){.allowed = allowed, .protocol = protocol, .rule = RULE_OVERFLOW}, true);
}

void audit_flush(Callback done, void *data)
{
    g_queue_push_tail(&flushes, g_memdup2(&(Flush){done, data}, sizeof(Flush)));
    send_batch(NULL);
}
