#include "guest/watch.h"

#include <linux/magic.h>
#include <sys/statfs.h>

#include "guest/entry.h"
#include "guest/errand.h"
#include "guest/feed.h"
#include "guest/table.h"
#include "guest/tree.h"

#define MAX_WATCHES 4096

typedef struct {
    Errand errand;

    /* The steps' own. */
    Tree *tree;
    Buffer batch;
    bool more;

    Link link;
    Poller poller;
    Feed *feed;
    bool ending;

    /* For one that is polled. */
    uint64_t id;
    List polls, served_polls; /* before and during the step that brings them up to date */
    uint64_t position, last_position, last_poll;
} Watch;

/* Changes that another machine makes to these are not seen. */
static const unsigned long network_systems[] = {
    NFS_SUPER_MAGIC, CIFS_SUPER_MAGIC, SMB_SUPER_MAGIC, SMB2_SUPER_MAGIC, FUSE_SUPER_MAGIC,
};

static List watches;
static Table by_id;
static uint64_t last_id;

static bool is_on_network(const char *path)
{
    struct statfs system;
    if (statfs(path, &system) == 0)
        for (size_t i = 0; i < COUNT_OF(network_systems); i++)
            if ((unsigned long)system.f_type == network_systems[i])
                return true;
    return false;
}

static void open_tree(Errand *errand)
{
    const GuestWatch *request = &errand->call->request.watch;
    if (!errand_expect_folder(errand))
        return;
    if (!request->network_mounts && is_on_network(errand->path))
        failure_set(&errand->failure, STATUS_INVALID, "cannot watch '%s' on a network filesystem",
                    errand->path);
    else
        ((Watch *)errand)->tree =
            tree_new(errand->path, request->recursive, request->with_entries, &errand->failure);
}

static void collect(Errand *errand)
{
    Watch *watch = (Watch *)errand;
    accounts_refresh(ACCOUNTS_FOLDER);
    watch->more = tree_collect(watch->tree, &watch->batch, &errand->failure);
}

static void close_tree(Errand *errand)
{
    tree_free(((Watch *)errand)->tree);
}

static void answer_poll(Watch *watch, Call *call)
{
    /* The reply is the items, so a repeated poll is answered from the feed and not the ledger. */
    if (call->id == 0 || call->id != watch->last_poll)
        watch->last_position = watch->position;
    watch->last_poll = call->id;
    call_leave_ledger(call);

    uint64_t position = watch->last_position;
    Failure failure = {0};
    if (call->stream && !feed_poll(watch->feed, call->stream, &position))
        failure_set(&failure, STATUS_OVERRUN, "too many events since the last poll: some are lost");
    else if (position == watch->last_position)
        failure = watch->errand.failure;
    if (call->stream)
        watch->position = position;
    call_conclude(call, &failure, NO_BYTES);
}

static void answer_polls(Watch *watch, List *polls)
{
    LIST_EACH (Call, call, polls, link)
        answer_poll(watch, call);
}

static void wind_up(Watch *watch)
{
    answer_polls(watch, &watch->polls);
    if (!watch->errand.failure.status)
        feed_finish(watch->feed, STATUS_OK, NO_BYTES);
    feed_release(watch->feed);
    poller_stop(&watch->poller);
    table_remove(&by_id, watch->id, watch);
    link_remove(&watch->link);
    watch->errand.done = errand_end;
    errand_continue(&watch->errand, close_tree);
}

static void pump(void *data)
{
    Watch *watch = data;
    if (watch->errand.busy)
        return;
    if (watch->ending || (!watch->id && !feed_has_audience(watch->feed))) {
        wind_up(watch);
    } else if (watch->errand.failure.status) {
        answer_polls(watch, &watch->polls);
    } else if (watch->polls.first || (watch->poller.readable && feed_wants_more(watch->feed))) {
        watch->poller.readable = false;
        LIST_EACH (Call, call, &watch->polls, link)
            list_append(&watch->served_polls, &call->link);
        errand_continue(&watch->errand, collect);
    }
}

static void on_collected(void *data)
{
    Watch *watch = data;
    const Failure *failure = &watch->errand.failure;
    for (Bytes event; batch_take(&watch->batch, &event);)
        feed_add(watch->feed, TAG_ITEM, event);
    buffer_clear(&watch->batch);
    if (failure->status)
        feed_finish(watch->feed, failure->status, bytes_of_text(failure->message));
    watch->poller.readable |= watch->more;
    answer_polls(watch, &watch->served_polls);
    pump(watch);
}

static void on_opened(void *data)
{
    Watch *watch = data;
    Call *call = watch->errand.call;
    if (!watch->tree) {
        link_remove(&watch->link);
        errand_end(watch);
        return;
    }
    watch->errand.call = NULL;
    watch->errand.done = on_collected;
    poller_start(&watch->poller, tree_descriptor(watch->tree), EPOLLIN, pump, watch);
    watch->feed = feed_new(0, &watch->poller.task);
    if (call->op == GUEST_WATCH_START) {
        feed_attach_first(watch->feed, call);
    } else {
        watch->id = ++last_id;
        table_set(&by_id, watch->id, watch);
        call_reply(call, &guest_watcher_schema, &(GuestWatcher){watch->id});
    }
    pump(watch);
}

void watch_start(Call *call)
{
    const GuestWatch *request = &call->request.watch;
    if (request->cursor.resume && request->cursor.position > 0) {
        call_fail(call, STATUS_NOT_FOUND, "there is no watch to go on with");
    } else if (watches.count >= MAX_WATCHES) {
        call_leave_ledger(call);
        call_fail(call, STATUS_EXHAUSTED, "the sandbox has %d watches already", MAX_WATCHES);
    } else {
        Watch *watch = NEW(Watch);
        list_append(&watches, &watch->link);
        errand_start(&watch->errand, call, (GuestPath){request->user, request->path}, open_tree,
                     on_opened);
    }
}

/* Fails the call if there is none. */
static Watch *select_watch(Call *call)
{
    uint64_t id = call->request.watcher.id;
    Watch *watch = table_get(&by_id, id);
    if (watch && !watch->ending)
        return watch;
    call_fail(call, STATUS_NOT_FOUND, "watcher with id %ju not found", (uintmax_t)id);
    return NULL;
}

void watch_poll(Call *call)
{
    Watch *watch = select_watch(call);
    if (!watch)
        return;
    list_append(&watch->polls, &call->link);
    pump(watch);
}

static void end_watch(Watch *watch)
{
    watch->ending = true;
    pump(watch);
}

void watch_remove(Call *call)
{
    Watch *watch = select_watch(call);
    if (!watch)
        return;
    end_watch(watch);
    call_succeed(call);
}

void watches_forget(void)
{
    LIST_EACH (Watch, watch, &watches, link)
        end_watch(watch);
}
