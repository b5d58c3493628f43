#include "channel_ends.h"
#include "wire/frame.h"

#define WINDOW (4 * KIB)
#define PIECE_SIZE 500
#define PIECES 100

#define TEXT(text) bytes_of_text(text)

typedef struct {
    End *caller, *callee;
    Record *near, *far; /* one open stream, at the caller and at the callee */
} Pair;

static void pair_clear(Pair *pair)
{
    end_free(pair->caller);
    end_free(pair->callee);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pair, pair_clear)

static Pair pair_new(ChannelRole role)
{
    Pair pair = {end_new(role), end_new(CHANNEL_CALLEE)};
    begin(pair.caller, pair.callee);
    pair.near = end_open(pair.caller, (StreamRequest){.window = WINDOW});
    converse(pair.caller, pair.callee);
    pair.far = last_record(pair.callee);
    return pair;
}

static void assert_no_streams(const Pair *pair)
{
    g_assert_cmpuint(channel_stream_count(pair->caller->channel), ==, 0);
    g_assert_cmpuint(channel_stream_count(pair->callee->channel), ==, 0);
}

/* Finishes the call that the caller opened last, with the request "ask". */
static void assert_call_ends(End *caller, End *callee)
{
    converse(caller, callee);
    Record *near = last_record(caller), *far = last_record(callee);
    g_assert_cmpstr(far->heard->str, ==, "ask");
    stream_send(far->stream, 1, TEXT("news"));
    stream_close(far->stream, STATUS_OK, TEXT("answer"));
    converse(caller, callee);
    g_assert_cmpint(near->status, ==, STATUS_OK);
    g_assert_cmpstr(near->heard->str, ==, "news");
    g_assert_cmpstr(near->reply->str, ==, "answer");
}

static void ask(End *caller)
{
    end_open(caller, (StreamRequest){.payload = TEXT("ask")});
}

static Bytes head(Bytes bytes, size_t size)
{
    return BYTES(bytes.data, size);
}

static Bytes tail(Bytes bytes, size_t from)
{
    return BYTES(bytes.data + from, bytes.size - from);
}

/* Frames of every type that this end sends. */
static Bytes say_much(End *end, Record *record, Buffer *wire)
{
    stream_send(record->stream, 1, TEXT("one"));
    stream_set_reading(record->stream, true);
    stream_send(record->stream, 2, NO_BYTES);
    stream_send(record->stream, 3, TEXT("two"));
    stream_close(record->stream, STATUS_OK, TEXT("end"));
    return end_write(end, wire);
}

/* Leaves credit due at both ends. */
static void fill_quietly(Pair *pair)
{
    static const uint8_t zeros[WINDOW / 2];
    Record *const records[] = {pair->near, pair->far};
    for (size_t i = 0; i < G_N_ELEMENTS(records); i++) {
        stream_set_reading(records[i]->stream, false);
        stream_send(records[i]->stream, 1, BYTES(zeros, sizeof zeros));
    }
    converse(pair->caller, pair->callee);
    g_string_truncate(pair->far->heard, 0);
}

/*
 * A guest is copied after reading `cut` bytes, and the copy gets a new caller, whose Hello comes in
 * two reads. Returns false once the cut lies beyond the end.
 */
static bool recover_callee(size_t cut, size_t split)
{
    g_auto(Pair) pair = pair_new(CHANNEL_GUEST_CALLER);
    auto_buffer Buffer old = {0}, wire = {0};
    fill_quietly(&pair);
    end_open(pair.caller, (StreamRequest){.payload = TEXT("old")});
    say_much(pair.caller, pair.near, &old);
    channel_begin(pair.caller->channel);
    if (cut > end_write(pair.caller, &old).size)
        return false;
    g_assert_null(end_read(pair.callee, head(buffer_bytes(&old), cut)));

    g_autoptr(End) heir = end_new(CHANNEL_GUEST_CALLER);
    channel_begin(heir->channel);
    ask(heir);
    Bytes hello = end_write(heir, &wire);
    g_assert_cmpuint(hello.size, ==, sizeof(Hello));
    end_read(pair.callee, head(hello, split));
    carry(pair.callee, heir);
    g_assert_null(end_read(pair.callee, tail(hello, split)));

    assert_call_ends(heir, pair.callee);
    g_assert_cmpuint(heir->sessions, ==, 1);
    g_assert_cmpuint(channel_stream_count(pair.callee->channel), ==, 0);
    /* No part of the Hello was taken for the rest of a frame. */
    g_assert_true(
        g_strv_contains((const char *[]){"", "one", "onetwo", NULL}, pair.far->heard->str));
    g_assert_cmpuint(strlen(pair.far->heard->str), ==, pair.far->heard->len);
    if (pair.far->status != STATUS_DISCONNECTED)
        g_assert_cmpstr(pair.far->reply->str, ==, "end");
    return true;
}

static void test_cut_towards_callee(void)
{
    size_t cut = 0;
    for (; recover_callee(cut, 0); cut++)
        for (size_t split = 1; split < sizeof(Hello); split++)
            recover_callee(cut, split);
    g_assert_cmpuint(cut, >, 6 * FRAME_OVERHEAD + sizeof(Hello));
}

/* The caller has read `cut` bytes when it begins anew. The rest still comes, or is lost. */
static bool recover_caller(size_t cut, bool rest_comes, size_t read_size)
{
    g_auto(Pair) pair = pair_new(CHANNEL_GUEST_CALLER);
    auto_buffer Buffer wire = {0};
    fill_quietly(&pair);
    Bytes old = say_much(pair.callee, pair.far, &wire);
    if (cut >= old.size)
        return false;
    g_assert_null(end_read(pair.caller, head(old, cut)));
    buffer_consume(&wire, rest_comes ? cut : old.size);

    channel_begin(pair.caller->channel);
    g_assert_cmpint(pair.near->status, ==, STATUS_DISCONNECTED);
    ask(pair.caller);
    carry(pair.caller, pair.callee);
    for (Bytes rest = end_write(pair.callee, &wire); rest.size > 0;) {
        g_assert_cmpuint(channel_output(pair.caller->channel).size, ==, 0);
        size_t size = MIN(read_size, rest.size);
        g_assert_null(end_read(pair.caller, head(rest, size)));
        rest = tail(rest, size);
    }
    assert_call_ends(pair.caller, pair.callee);
    assert_no_streams(&pair);
    return true;
}

static void test_cut_towards_caller(void)
{
    size_t cut = 0;
    for (; recover_caller(cut, true, SIZE_MAX); cut++) {
        for (size_t read_size = 1; read_size <= sizeof(Welcome) + 1; read_size++) {
            recover_caller(cut, true, read_size);
            recover_caller(cut, false, read_size);
        }
    }
    g_assert_cmpuint(cut, >, 5 * FRAME_OVERHEAD);
}

static void test_payload_with_hello(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    g_autoptr(End) other = end_new(CHANNEL_CALLER);
    auto_buffer Buffer payload = {0}, wire = {0};
    channel_begin(other->channel);
    Bytes hello = end_write(other, &payload);

    /* With reads of one byte, every position is the end of a read. Some go by the backlog. */
    for (int i = 0; i < PIECES; i++)
        stream_send(pair.near->stream, 1, hello);
    end_open(pair.caller, (StreamRequest){.payload = hello});
    do {
        buffer_clear(&wire);
        Bytes bytes = end_write(pair.caller, &wire);
        for (size_t i = 0; i < bytes.size; i++)
            g_assert_null(end_read(pair.callee, BYTES(bytes.data + i, 1)));
    } while (carry(pair.callee, pair.caller));

    g_assert_cmpuint(pair.callee->sessions, ==, 1);
    g_assert_cmpuint(pair.far->heard->len, ==, PIECES * hello.size);
    for (size_t at = 0; at < pair.far->heard->len; at += hello.size)
        g_assert_cmpmem(pair.far->heard->str + at, hello.size, hello.data, hello.size);
    GString *request = last_record(pair.callee)->heard;
    g_assert_cmpmem(request->str, request->len, hello.data, hello.size);
}

/* Many windows' worth, each piece of another byte. */
static void flood(Record *record)
{
    for (int i = 0; i < PIECES; i++) {
        memset(stream_reserve(record->stream, PIECE_SIZE), i, PIECE_SIZE);
        stream_commit(record->stream, 1, PIECE_SIZE);
    }
    g_assert_false(stream_writable(record->stream));
}

static void assert_heard_flood(const Record *record)
{
    g_assert_cmpuint(record->heard->len, ==, PIECES * PIECE_SIZE);
    for (size_t at = 0; at < record->heard->len; at++)
        g_assert_cmpuint(record->heard->str[at], ==, at / PIECE_SIZE);
}

static void assert_heard_a_window(const Record *record)
{
    g_assert_cmpuint(record->heard->len, >, WINDOW - 2 * PIECE_SIZE);
    g_assert_cmpuint(record->heard->len, <, WINDOW + PIECE_SIZE);
}

static void test_flow_control(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    stream_set_reading(pair.near->stream, false);
    flood(pair.far);
    flood(pair.near);
    ask(pair.caller);
    assert_call_ends(pair.caller, pair.callee);
    assert_heard_flood(pair.far);
    assert_heard_a_window(pair.near);
    g_assert_cmpuint(pair.far->wakes, ==, 0);

    stream_set_reading(pair.near->stream, true);
    converse(pair.caller, pair.callee);
    assert_heard_flood(pair.near);
    g_assert_cmpuint(pair.far->wakes, >, 0);
    g_assert_true(stream_writable(pair.far->stream));
}

static void test_close_with_backlog(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    flood(pair.far);
    stream_close(pair.far->stream, STATUS_NOT_FOUND, TEXT("why"));
    stream_send(pair.near->stream, 1, TEXT("late"));
    converse(pair.caller, pair.callee);
    assert_heard_flood(pair.near);
    g_assert_cmpint(pair.near->status, ==, STATUS_NOT_FOUND);
    g_assert_cmpstr(pair.near->reply->str, ==, "why");
    g_assert_cmpuint(pair.far->heard->len, ==, 0);
    assert_no_streams(&pair);
}

static void test_cancel_with_backlog(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    stream_set_reading(pair.far->stream, false);
    flood(pair.near);
    stream_close(pair.near->stream, STATUS_CANCELLED, NO_BYTES);
    converse(pair.caller, pair.callee);
    assert_heard_a_window(pair.far);
    g_assert_cmpint(pair.far->status, ==, STATUS_CANCELLED);
    assert_no_streams(&pair);
}

static void test_both_close_with_backlog(void)
{
    for (int paused = 0; paused < 2; paused++) {
        g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
        flood(pair.near);
        flood(pair.far);
        if (paused) {
            stream_set_reading(pair.near->stream, false);
            stream_set_reading(pair.far->stream, false);
            converse(pair.caller, pair.callee);
        }
        stream_close(pair.near->stream, STATUS_OK, NO_BYTES);
        stream_close(pair.far->stream, STATUS_OK, NO_BYTES);
        converse(pair.caller, pair.callee);
        assert_no_streams(&pair);
    }
}

static void test_stream_limit(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    for (int i = 1; i < MAX_STREAMS; i++)
        ask(pair.caller);
    g_assert_null(stream_open(pair.caller->channel, &(StreamRequest){0}, &recorder, NULL));

    /* What is on its way to a closed stream does not reach the next in its slot. */
    stream_send(pair.far->stream, 1, TEXT("stale"));
    stream_close(pair.near->stream, STATUS_CANCELLED, NO_BYTES);
    ask(pair.caller);
    assert_call_ends(pair.caller, pair.callee);
}

static void converse_through(Pair *front, Pair *back)
{
    while (converse(front->caller, front->callee) || converse(back->caller, back->callee))
        continue;
}

static void test_relay(void)
{
    g_auto(Pair) back = pair_new(CHANNEL_GUEST_CALLER);
    g_auto(Pair) front = pair_new(CHANNEL_CALLER);
    front.callee->onward = back.caller->channel;
    Record *near = end_open(front.caller, (StreamRequest){.window = WINDOW});
    converse_through(&front, &back);
    Record *far = last_record(back.callee);

    stream_set_reading(near->stream, false);
    flood(near);
    flood(far);
    converse_through(&front, &back);
    assert_heard_flood(far);
    assert_heard_a_window(near);
    g_assert_false(stream_writable(far->stream));

    stream_close(far->stream, STATUS_OK, TEXT("answer"));
    stream_set_reading(near->stream, true);
    converse_through(&front, &back);
    assert_heard_flood(near);
    g_assert_cmpstr(near->reply->str, ==, "answer");

    /* The end of either session reaches the other side. */
    ask(front.caller);
    converse_through(&front, &back);
    channel_begin(front.caller->channel);
    converse_through(&front, &back);
    g_assert_cmpint(last_record(back.callee)->status, ==, STATUS_DISCONNECTED);
    ask(front.caller);
    converse_through(&front, &back);
    channel_begin(back.caller->channel);
    converse_through(&front, &back);
    g_assert_cmpint(last_record(front.caller)->status, ==, STATUS_DISCONNECTED);
    assert_no_streams(&front);
    assert_no_streams(&back);
}

/* What a guest knows of its session, with which it can write any frame. */
typedef struct {
    uint64_t stream;
    uint8_t seal[SEAL_SIZE];
} Forger;

/* Takes them from a message of the callee, which is then never delivered. */
static Forger forger_new(Pair *pair)
{
    auto_buffer Buffer wire = {0};
    stream_send(pair->far->stream, 1, NO_BYTES);
    const uint8_t *frame = end_write(pair->callee, &wire).data;
    Forger forger = {((const FrameHeader *)frame)->stream};
    memcpy(forger.seal, frame + sizeof(FrameHeader), SEAL_SIZE);
    return forger;
}

static const char *forge(const Forger *forger, End *victim, FrameHeader header)
{
    auto_buffer Buffer wire = {0};
    header.stream += forger->stream;
    memset(frame_reserve(&wire, header.size), 0, header.size);
    frame_commit(&wire, header, forger->seal, false);
    return end_read(victim, buffer_bytes(&wire));
}

static void assert_recovers(Pair *pair)
{
    channel_begin(pair->caller->channel);
    ask(pair->caller);
    assert_call_ends(pair->caller, pair->callee);
    assert_no_streams(pair);
}

static void test_forged_frames(void)
{
    static const struct {
        FrameHeader header;
        const char *fault;
    } cases[] = {
        {{FRAME_MESSAGE, .offset = 1}, "it sent a message out of order"},
        {{FRAME_MESSAGE, .size = CHANNEL_MAX_PAYLOAD + 1}, "it sent a broken frame"},
        {{FRAME_LOST + 1}, "it sent a broken frame"},
        {{FRAME_LOST}, "it left the session"},
        {{FRAME_OPEN, .window_kib = 1, .stream = 1}, "it opened a stream that it may not"},
        {{FRAME_CREDIT}, "it gave credit for what it has not read"},
        {{FRAME_CREDIT, .offset = UINT64_MAX}, "it gave credit for what it has not read"},
        /* That much is queued, but none of it is written. */
        {{FRAME_CREDIT, .offset = WINDOW}, "it gave credit for what it has not read"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_auto(Pair) pair = pair_new(CHANNEL_GUEST_CALLER);
        Forger forger = forger_new(&pair);
        flood(pair.near);
        g_assert_cmpstr(forge(&forger, pair.caller, cases[i].header), ==, cases[i].fault);
        g_assert_cmpint(pair.near->status, ==, STATUS_DISCONNECTED);
        assert_recovers(&pair);
    }
}

static void test_messages_without_credit(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_GUEST_CALLER);
    Forger forger = forger_new(&pair);
    stream_set_reading(pair.near->stream, false);
    FrameHeader empty = {FRAME_MESSAGE};
    for (; empty.offset < WINDOW; empty.offset += FRAME_OVERHEAD)
        g_assert_null(forge(&forger, pair.caller, empty));
    g_assert_cmpstr(forge(&forger, pair.caller, empty), ==, "it sent a message without credit");
}

static void test_host_only_statuses(void)
{
    for (int status = STATUS_DISCONNECTED; status <= UINT8_MAX; status++) {
        for (ChannelRole role = CHANNEL_CALLER; role <= CHANNEL_GUEST_CALLER; role++) {
            g_auto(Pair) pair = pair_new(role);
            stream_close(pair.far->stream, status, NO_BYTES);
            converse(pair.caller, pair.callee);
            g_assert_cmpint(pair.near->status, ==,
                            role == CHANNEL_CALLER ? status : STATUS_INTERNAL);
        }
    }
}

static void test_callee_reports_its_fault(void)
{
    g_auto(Pair) pair = pair_new(CHANNEL_CALLER);
    Forger forger = forger_new(&pair);
    g_assert_cmpstr(forge(&forger, pair.callee, (FrameHeader){FRAME_OPEN, .window_kib = 1}), ==,
                    "it opened a stream twice");
    auto_buffer Buffer wire = {0};
    g_assert_cmpstr(end_read(pair.caller, end_write(pair.callee, &wire)), ==,
                    "it left the session");
    assert_recovers(&pair);
}

/* Sealed frames with random fields get past the first checks; plain noise follows them. */
static void test_garbage(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int round = 0; round < 2000; round++) {
        g_auto(Pair) pair = pair_new(CHANNEL_GUEST_CALLER);
        Forger forger = forger_new(&pair);
        End *victim = round % 2 ? pair.caller : pair.callee;
        flood(round % 2 ? pair.near : pair.far);
        auto_buffer Buffer lost = {0};
        end_write(victim, &lost);
        for (int i = 0; i < 8; i++) {
            FrameHeader header = {
                .type = (uint8_t)g_rand_int_range(random, FRAME_OPEN, FRAME_LOST),
                .tag = (uint8_t)g_rand_int(random),
                .window_kib = (uint16_t)g_rand_int_range(random, 0, 5000),
                .size = g_rand_int(random) % 64,
                .stream = g_rand_boolean(random) ? 0 : g_rand_int(random) % (2 * MAX_STREAMS),
                .offset = g_rand_boolean(random) ? 0 : g_rand_int(random) % WINDOW,
                .mask = g_rand_int(random),
            };
            forge(&forger, victim, header);
        }
        for (uint32_t words = g_rand_int(random) % 32; words > 0; words--)
            end_read(victim, BYTES(&(uint32_t){g_rand_int(random)}, 1 + words % 4));
        assert_recovers(&pair);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/channel/cut/towards-callee", test_cut_towards_callee);
    g_test_add_func("/channel/cut/towards-caller", test_cut_towards_caller);
    g_test_add_func("/channel/payload-with-hello", test_payload_with_hello);
    g_test_add_func("/channel/flow-control", test_flow_control);
    g_test_add_func("/channel/backlog/close", test_close_with_backlog);
    g_test_add_func("/channel/backlog/cancel", test_cancel_with_backlog);
    g_test_add_func("/channel/backlog/both-close", test_both_close_with_backlog);
    g_test_add_func("/channel/stream-limit", test_stream_limit);
    g_test_add_func("/channel/relay", test_relay);
    g_test_add_func("/channel/hostile/frames", test_forged_frames);
    g_test_add_func("/channel/hostile/no-credit", test_messages_without_credit);
    g_test_add_func("/channel/hostile/statuses", test_host_only_statuses);
    g_test_add_func("/channel/hostile/caller", test_callee_reports_its_fault);
    g_test_add_func("/channel/hostile/garbage", test_garbage);
    return g_test_run();
}
