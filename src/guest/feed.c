#include "guest/feed.h"

#include "guest/ledger.h"
#include "guest/port.h"

/* A feed may always keep this much, and one that keeps more counts against the budget. */
#define SMALL_FEED (32 * KIB)

typedef struct Record {
    struct Record *next;
    uint32_t size;
    uint8_t tag;
    uint8_t bytes[];
} Record;

typedef struct {
    uint64_t position;
    Record *record; /* NULL at the end, and of no use once `position` has been dropped */
} Place;

typedef struct {
    Feed *feed;
    Stream *stream;
    Place next;
    Task task;
    Link link;
} Reader;

struct Feed {
    uint32_t pid;
    Task *source;
    uint64_t id;
    uint8_t op;

    Place oldest, unsent;
    Record *newest, *reserved;
    uint64_t end;
    size_t size, unsent_size, capacity;

    List readers;
    unsigned expected_back;
    Alarm hold;
    Link holding;

    bool finished;
    Status status;
    Buffer reply;
};

static size_t large_feeds;
static List holding;

static size_t cost_of(const Record *record)
{
    return sizeof *record + record->size;
}

static void advance(Place *place)
{
    *place = (Place){place->position + 1, place->record->next};
}

static void resize(Feed *feed, size_t size)
{
    large_feeds += (size_t)(size > SMALL_FEED) - (size_t)(feed->size > SMALL_FEED);
    feed->size = size;
}

static size_t allowance(const Feed *feed)
{
    size_t share = FEED_BUDGET / (large_feeds ? large_feeds : 1);
    if (share < SMALL_FEED)
        return SMALL_FEED;
    return share < feed->capacity ? share : feed->capacity;
}

static void pass_unsent(Feed *feed)
{
    feed->unsent_size -= cost_of(feed->unsent.record);
    advance(&feed->unsent);
}

static void drop_oldest(Feed *feed)
{
    Record *record = feed->oldest.record;
    if (feed->unsent.position == feed->oldest.position)
        pass_unsent(feed);
    advance(&feed->oldest);
    if (record == feed->newest)
        feed->newest = NULL;
    resize(feed, feed->size - cost_of(record));
    free(record);
}

static void destroy(Feed *feed)
{
    ledger_record(feed->id, (LedgerEntry){.op = feed->op,
                                          .status = STATUS_NOT_FOUND,
                                          .reply = bytes_of_text("the request has already run, and "
                                                                 "its output is no longer kept")});
    while (feed->oldest.record)
        drop_oldest(feed);
    buffer_clear(&feed->reply);
    free(feed);
}

/* May free the feed. */
static void audience_changed(Feed *feed)
{
    if (feed->source)
        task_schedule(feed->source);
    else if (!feed_has_audience(feed))
        destroy(feed);
}

static void stop_holding(Feed *feed)
{
    feed->expected_back = 0;
    alarm_stop(&feed->hold);
    link_remove(&feed->holding);
}

static void give_up_holding(void *data)
{
    stop_holding(data);
    audience_changed(data);
}

void feeds_stop_holding(void)
{
    while (holding.first)
        give_up_holding(LIST_HEAD_ITEM(&holding, Feed, holding));
}

static void hold_place(Feed *feed)
{
    if (feed->expected_back++ == 0)
        list_append(&holding, &feed->holding);
    alarm_start(&feed->hold, FEED_HOLD_MS);
}

static void remove_reader(Reader *reader)
{
    Feed *feed = reader->feed;
    task_cancel(&reader->task);
    link_remove(&reader->link);
    free(reader);
    audience_changed(feed);
}

/* Returns false, having closed the stream, if the reader has nothing more to come. */
static bool serve(Reader *reader)
{
    Feed *feed = reader->feed;
    if (reader->next.position < feed->oldest.position) {
        stream_fail(reader->stream, STATUS_OVERRUN, "the reader fell behind, and output was lost");
        return false;
    }
    while (reader->next.record && port_admits(reader->stream, &reader->task)) {
        Record *record = reader->next.record;
        stream_send(reader->stream, record->tag, BYTES(record->bytes, record->size));
        port_note_activity();
        if (reader->next.position == feed->unsent.position)
            pass_unsent(feed);
        advance(&reader->next);
    }
    if (reader->next.record || !feed->finished)
        return true;
    stream_close(reader->stream, feed->status, buffer_bytes(&feed->reply));
    return false;
}

static void resume_reader(void *data)
{
    Reader *reader = data;
    if (serve(reader))
        audience_changed(reader->feed);
    else
        remove_reader(reader);
}

/* Only the source calls this, so the feed stays. */
static void serve_all(Feed *feed)
{
    LIST_EACH (Reader, reader, &feed->readers, link)
        if (!serve(reader))
            remove_reader(reader);
}

static void on_writable(Stream *stream, void *data)
{
    resume_reader(data);
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Reader *reader = data;
    if (status == STATUS_DISCONNECTED)
        hold_place(reader->feed);
    remove_reader(reader);
}

static Place place_of(const Feed *feed, uint64_t position)
{
    Place place = position >= feed->unsent.position ? feed->unsent : feed->oldest;
    while (place.position < position)
        advance(&place);
    place.position = position;
    return place;
}

void feed_attach(Feed *feed, Call *call, GuestCursor cursor)
{
    static const StreamHandler handler = {.writable = on_writable, .closed = on_closed};
    if (cursor.resume && cursor.position > feed->end) {
        call_fail(call, STATUS_INVALID, "the cursor is past the end of the output");
        return;
    }
    if (cursor.resume && feed->expected_back > 0 && --feed->expected_back == 0)
        stop_holding(feed);
    if (feed->capacity < 4 * (size_t)call->window)
        feed->capacity = 4 * (size_t)call->window;

    Reader *reader = NEW(Reader);
    *reader = (Reader){.feed = feed, .stream = call->stream, .task = {resume_reader, reader}};
    if (cursor.resume)
        reader->next = place_of(feed, cursor.position);
    else
        reader->next = feed->finished ? feed->oldest : feed->unsent;
    list_append(&feed->readers, &reader->link);
    call_send(call, TAG_READY, &guest_feed_schema, &(GuestFeed){feed->pid, reader->next.position});
    stream_set_handler(reader->stream, &handler, reader);
    call_free(call);
    resume_reader(reader);
}

void feed_attach_first(Feed *feed, Call *call)
{
    feed->id = call->id;
    feed->op = call->op;
    ledger_record(feed->id, (LedgerEntry){.op = feed->op, .feed = feed});
    if (call->stream) {
        feed_attach(feed, call, (GuestCursor){0});
        return;
    }
    hold_place(feed);
    call_free(call);
}

Feed *feed_new(uint32_t pid, Task *source)
{
    Feed *feed = NEW(Feed);
    *feed = (Feed){
        .pid = pid, .source = source, .capacity = FEED_CAPACITY, .hold = {give_up_holding, feed}};
    return feed;
}

void feed_release(Feed *feed)
{
    feed->source = NULL;
    audience_changed(feed);
}

bool feed_wants_more(const Feed *feed)
{
    if (feed->readers.first)
        return !feed->unsent.record;
    return feed->expected_back == 0 || feed->unsent_size < allowance(feed) / 4;
}

bool feed_has_audience(const Feed *feed)
{
    return feed->readers.first || feed->expected_back > 0;
}

size_t feed_size(const Feed *feed)
{
    return feed->size;
}

uint8_t *feed_reserve(Feed *feed, size_t size)
{
    feed->reserved = allocated(malloc(sizeof(Record) + size));
    return feed->reserved->bytes;
}

static void append(Feed *feed, Record *record)
{
    if (feed->newest)
        feed->newest->next = record;
    feed->newest = record;
    if (!feed->oldest.record)
        feed->oldest.record = record;
    if (!feed->unsent.record)
        feed->unsent.record = record;
    LIST_EACH (Reader, reader, &feed->readers, link)
        if (reader->next.position == feed->end)
            reader->next.record = record;
    feed->end++;
    feed->unsent_size += cost_of(record);
    resize(feed, feed->size + cost_of(record));
}

void feed_commit(Feed *feed, uint8_t tag, size_t size)
{
    if (size == 0) {
        free(feed->reserved);
        return;
    }
    Record *record = allocated(realloc(feed->reserved, sizeof *record + size));
    record->next = NULL;
    record->size = (uint32_t)size;
    record->tag = tag;
    append(feed, record);

    uint64_t needed = feed_has_audience(feed) ? feed->unsent.position : feed->end - 1;
    while (feed->size > allowance(feed) && feed->oldest.position < needed)
        drop_oldest(feed);
    serve_all(feed);
}

void feed_add(Feed *feed, uint8_t tag, Bytes bytes)
{
    memcpy(feed_reserve(feed, bytes.size), bytes.data, bytes.size);
    feed_commit(feed, tag, bytes.size);
}

void feed_finish(Feed *feed, Status status, Bytes reply)
{
    feed->finished = true;
    feed->status = status;
    buffer_append(&feed->reply, reply);
    serve_all(feed);
}

bool feed_poll(Feed *feed, Stream *stream, uint64_t *position)
{
    if (*position < feed->oldest.position) {
        *position = feed->oldest.position;
        return false;
    }
    while (feed->oldest.position < *position)
        drop_oldest(feed);
    for (Record *record = feed->oldest.record; record; record = record->next)
        stream_send(stream, record->tag, BYTES(record->bytes, record->size));
    *position = feed->end;
    return true;
}
