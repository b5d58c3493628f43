/*
 * The output of a process, or the events of a watch: numbered records that streams read.
 *
 * The source adds records while the fastest reader has been sent them all, or while nobody reads.
 * Records stay after they are sent, until the feed is full, because "sent" is not "arrived": a
 * reader whose session was lost comes back with the number of the first one that it lacks. Until
 * then, or for FEED_HOLD_MS, the source may run only so far ahead that those are kept.
 */
#pragma once

#include "guest/call.h"
#include "guest/loop.h"

/* What a feed keeps. A wide window raises it; when many feeds are full they share FEED_BUDGET. */
#define FEED_CAPACITY MIB
#define FEED_BUDGET (24 * MIB)
#define FEED_HOLD_MS 30000

typedef struct Feed Feed;

/* `source` is scheduled when feed_wants_more() or feed_has_audience() may have changed. */
Feed *feed_new(uint32_t pid, Task *source);
/* The source lets go. The feed lasts until its readers have had all of it. */
void feed_release(Feed *feed);

/* Makes the call's stream a reader, and frees the call. */
void feed_attach(Feed *feed, Call *call, GuestCursor cursor);
/* The same for the call that made the feed: from now on its ID leads here. */
void feed_attach_first(Feed *feed, Call *call);

/* No reader that was lost will come back. */
void feeds_stop_holding(void);

bool feed_wants_more(const Feed *feed);
/* Whether anybody reads, or is expected back. */
bool feed_has_audience(const Feed *feed);
/* The memory that its records take. */
size_t feed_size(const Feed *feed);

void feed_add(Feed *feed, uint8_t tag, Bytes bytes);
/* feed_add() without a copy: fill the space, then commit it. Committing 0 adds no record. */
uint8_t *feed_reserve(Feed *feed, size_t size);
void feed_commit(Feed *feed, uint8_t tag, size_t size);
/* No more records come. Each reader's stream is closed like this once it has had them all. */
void feed_finish(Feed *feed, Status status, Bytes reply);

/*
 * For a feed that is polled: drops the records before `*position`, sends the others, and moves
 * `*position` past them. If some are gone it only moves to the oldest left, and returns false.
 */
bool feed_poll(Feed *feed, Stream *stream, uint64_t *position);
