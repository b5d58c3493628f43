/* The guest daemon's feeds and its memory of request IDs, over a pair of channels. */
#include <glib.h>

#include "guest/feed.h"
#include "guest/ledger.h"

#define RECORD_SIZE (16 * KIB)

typedef struct {
    Stream *stream;
    uint64_t first, next;
    bool closed;
    Status status;
} Reader;

static Channel *host, *guest;
static Feed *feed;
static uint64_t produced;
static Task source;

static void ignore(void *data)
{
}

static void on_request(Stream *stream, const StreamRequest *request, void *data)
{
    Call *call = call_new(request, &guest_attach_schema);
    call_adopt(call, stream);
    call->id = request->id;
    if (call->id)
        feed_attach_first(feed, call);
    else
        feed_attach(feed, call, call->request.attach.cursor);
}

static bool carry(Channel *from, Channel *to)
{
    Bytes bytes = channel_output(from);
    memcpy(channel_input_space(to, bytes.size), bytes.data, bytes.size);
    channel_written(from, bytes.size);
    g_assert_null(channel_received(to, bytes.size));
    return bytes.size > 0;
}

static void settle(void)
{
    for (bool moved = true; moved;) {
        moved = carry(host, guest);
        moved |= carry(guest, host);
    }
}

/* Each record starts with its own number, so a gap or a repeat fails here. */
static void on_message(Stream *stream, uint8_t tag, Bytes payload, void *data)
{
    Reader *reader = data;
    if (tag == TAG_READY) {
        GuestFeed start;
        g_assert_true(message_decode(&guest_feed_schema, payload, &start));
        reader->first = reader->next = start.position;
        return;
    }
    g_assert_cmpuint(payload.size, ==, RECORD_SIZE);
    g_assert_cmpmem(payload.data, sizeof reader->next, &reader->next, sizeof reader->next);
    reader->next++;
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Reader *reader = data;
    reader->closed = true;
    reader->status = status;
}

static void attach(Reader *reader, uint64_t id, GuestCursor cursor)
{
    static const StreamHandler handler = {.message = on_message, .closed = on_closed};
    auto_buffer Buffer buffer = {0};
    Bytes payload = message_encode(&guest_attach_schema, &(GuestAttach){.cursor = cursor}, &buffer);
    StreamRequest request = {.op = GUEST_PROCESS_ATTACH, .id = id, .payload = payload};
    *reader = (Reader){0};
    reader->stream = stream_open(host, &request, &handler, reader);
    settle();
}

static void add_record(Feed *target)
{
    uint8_t *space = feed_reserve(target, RECORD_SIZE);
    memset(space, 0, RECORD_SIZE);
    memcpy(space, &produced, sizeof produced);
    feed_commit(target, TAG_STDOUT, RECORD_SIZE);
}

/* As a source does: up to `count` records, while the feed wants them. */
static size_t produce(size_t count, bool deliver)
{
    size_t done = 0;
    for (; done < count && feed_wants_more(feed); done++, produced++) {
        add_record(feed);
        if (deliver)
            settle();
    }
    return done;
}

static void set_up(void *fixture, const void *data)
{
    static const ChannelHandler caller = {.output = ignore};
    static const ChannelHandler callee = {.request = on_request, .output = ignore};
    host = channel_new(CHANNEL_GUEST_CALLER, 16, &caller, NULL);
    guest = channel_new(CHANNEL_CALLEE, 16, &callee, NULL);
    channel_begin(host);
    settle();
    feed = feed_new(1, &source);
    produced = 0;
}

/* Every test leaves its readers closed. */
static void tear_down(void *fixture, const void *data)
{
    if (feed)
        feed_release(feed);
    g_assert_cmpuint(channel_stream_count(guest), ==, 0);
    channel_free(host);
    channel_free(guest);
}

static void finish(void)
{
    feed_finish(feed, STATUS_OK, NO_BYTES);
    settle();
}

static void test_slow_reader_sets_pace(void *fixture, const void *data)
{
    Reader reader;
    attach(&reader, 0, (GuestCursor){0});
    stream_set_reading(reader.stream, false);
    g_assert_cmpuint(produce(1000, true) * RECORD_SIZE, <, 2 * CHANNEL_DEFAULT_WINDOW);

    stream_set_reading(reader.stream, true);
    settle();
    g_assert_cmpuint(produce(1000, true), ==, 1000);
    g_assert_cmpuint(feed_size(feed), <=, FEED_CAPACITY);
    finish();
    g_assert_true(reader.closed);
    g_assert_cmpint(reader.status, ==, STATUS_OK);
    g_assert_cmpuint(reader.next, ==, produced);
}

static void test_stalled_reader_is_overrun(void *fixture, const void *data)
{
    Reader fast, stalled;
    attach(&fast, 0, (GuestCursor){0});
    attach(&stalled, 0, (GuestCursor){0});
    stream_set_reading(stalled.stream, false);
    g_assert_cmpuint(produce(200, true), ==, 200);
    g_assert_cmpint(stalled.status, ==, STATUS_OVERRUN);
    g_assert_cmpuint(fast.next, ==, 200);
    finish();
}

static void test_no_reader_keeps_newest(void *fixture, const void *data)
{
    g_assert_cmpuint(produce(200, true), ==, 200);
    finish();
    Reader late;
    attach(&late, 0, (GuestCursor){0});
    g_assert_cmpuint(late.next, ==, 200);
    g_assert_cmpuint(late.next - late.first, ==, FEED_CAPACITY / RECORD_SIZE - 1);

    attach(&late, 0, (GuestCursor){true, 0});
    g_assert_cmpint(late.status, ==, STATUS_OVERRUN);
    attach(&late, 0, (GuestCursor){true, 201});
    g_assert_cmpint(late.status, ==, STATUS_INVALID);
}

static void test_next_reader_gets_unsent(void *fixture, const void *data)
{
    Reader reader;
    attach(&reader, 0, (GuestCursor){0});
    produce(5, true);
    stream_close(reader.stream, STATUS_CANCELLED, NO_BYTES);
    settle();
    g_assert_false(feed_has_audience(feed));
    produce(3, true);
    attach(&reader, 0, (GuestCursor){0});
    g_assert_cmpuint(reader.first, ==, 5);
    g_assert_cmpuint(reader.next, ==, 8);
    finish();
}

static void test_resume_after_lost_session(void *fixture, const void *data)
{
    Reader reader;
    attach(&reader, 0, (GuestCursor){0});
    produce(100, true);
    produce(1000, false);
    channel_begin(host);
    settle();
    g_assert_cmpint(reader.status, ==, STATUS_DISCONNECTED);
    g_assert_cmpuint(reader.next, ==, 100);

    g_assert_true(feed_has_audience(feed));
    g_assert_cmpuint(produce(1000, true), <, 1000);
    attach(&reader, 0, (GuestCursor){true, reader.next});
    finish();
    g_assert_cmpint(reader.status, ==, STATUS_OK);
    g_assert_cmpuint(reader.first, ==, 100);
    g_assert_cmpuint(reader.next, ==, produced);
}

static void test_id_outlives_feed(void *fixture, const void *data)
{
    Reader reader;
    attach(&reader, 42, (GuestCursor){0});
    g_assert_true(ledger_find(42)->feed == feed);
    stream_set_reading(reader.stream, false);
    produce(1000, true);
    finish();
    feed_release(g_steal_pointer(&feed));
    g_assert_false(reader.closed);

    stream_set_reading(reader.stream, true);
    settle();
    g_assert_cmpuint(reader.next, ==, produced);
    g_assert_null(ledger_find(42)->feed);
    g_assert_cmpint(ledger_find(42)->status, ==, STATUS_NOT_FOUND);
}

static void test_feeds_share_budget(void *fixture, const void *data)
{
    Feed *feeds[96];
    for (size_t i = 0; i < COUNT_OF(feeds); i++)
        feeds[i] = feed_new(1, &source);
    for (size_t round = 0; round < 100; round++)
        for (size_t i = 0; i < COUNT_OF(feeds); i++)
            add_record(feeds[i]);

    size_t total = 0;
    for (size_t i = 0; i < COUNT_OF(feeds); i++) {
        total += feed_size(feeds[i]);
        feed_release(feeds[i]);
    }
    g_assert_cmpuint(total, <=, FEED_BUDGET);
    g_assert_cmpuint(total, >, FEED_BUDGET / 2);
}

static void test_ledger_is_bounded(void)
{
    static const uint8_t large[LEDGER_MAX_BYTES];
    Call running;
    ledger_record(1, (LedgerEntry){.call = &running});
    uint64_t last = 1001 + LEDGER_MAX_REPLIES;
    for (uint64_t id = 1001; id <= last; id++)
        ledger_record(id, (LedgerEntry){.reply = BYTES(&id, sizeof id)});
    g_assert_null(ledger_find(1001));
    g_assert_nonnull(ledger_find(1002));
    Bytes reply = ledger_find(last)->reply;
    g_assert_cmpmem(reply.data, reply.size, &last, sizeof last);

    ledger_record(2, (LedgerEntry){.reply = BYTES(large, sizeof large)});
    g_assert_null(ledger_find(last));
    g_assert_true(ledger_find(1)->call == &running);
    ledger_erase(1);
    g_assert_null(ledger_find(1));

    ledger_record(0, (LedgerEntry){.status = STATUS_EXISTS});
    g_assert_null(ledger_find(0));
}

int main(int argc, char **argv)
{
    static const struct {
        const char *path;
        GTestFixtureFunc run;
    } tests[] = {
        {"/feed/slow-reader-sets-pace", test_slow_reader_sets_pace},
        {"/feed/stalled-reader-is-overrun", test_stalled_reader_is_overrun},
        {"/feed/no-reader-keeps-newest", test_no_reader_keeps_newest},
        {"/feed/next-reader-gets-unsent", test_next_reader_gets_unsent},
        {"/feed/resume-after-lost-session", test_resume_after_lost_session},
        {"/feed/id-outlives-feed", test_id_outlives_feed},
        {"/feed/feeds-share-budget", test_feeds_share_budget},
    };
    g_test_init(&argc, &argv, NULL);
    loop_init();
    for (size_t i = 0; i < COUNT_OF(tests); i++)
        g_test_add_vtable(tests[i].path, 0, NULL, set_up, tests[i].run, tear_down);
    g_test_add_func("/ledger/bounded", test_ledger_is_bounded);
    return g_test_run();
}
