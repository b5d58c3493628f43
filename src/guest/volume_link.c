#include "guest/volume_link.h"

#include <stdatomic.h>

#define RETRY_MS 100

typedef struct {
    Link link;
    VolumeRequest request; /* borrows from `encoded` */
    Buffer encoded;
    VolumeDone done;
    void *data;
    bool sent; /* on the present stream, and not yet answered */
} Question;

static void send_all(void *unused);

static Call *serving;
static Task *on_change;
static Question *slots[VOLUME_SLOTS];
static List waiting;
static uint64_t generation, next_id;
static Alarm retry = {send_all};
static atomic_size_t backlog;
static atomic_bool expected, up;

static void send_all(void *unused)
{
    for (uint8_t slot = 0; serving && slot < VOLUME_SLOTS; slot++) {
        Question *question = slots[slot];
        if (!question && (question = slots[slot] = LIST_HEAD_ITEM(&waiting, Question, link))) {
            link_remove(&question->link);
            question->request.id = next_id++;
        }
        if (!question || question->sent || retry.place)
            continue;
        question->request.slot = slot;
        question->request.generation = generation;
        question->sent = true;
        call_send(serving, slot, &volume_request_schema, &question->request);
    }
}

void volume_link_ask(const VolumeRequest *request, VolumeDone done, void *data)
{
    Question *question = NEW(Question);
    *question = (Question){.done = done, .data = data};
    Bytes copy = message_encode(&volume_request_schema, request, &question->encoded);
    if (!message_decode(&volume_request_schema, copy, &question->request))
        abort();
    backlog += copy.size;
    list_append(&waiting, &question->link);
    send_all(NULL);
}

static void conclude(Question *question, const VolumeReply *reply)
{
    backlog -= buffer_size(&question->encoded);
    question->done(reply, question->data);
    buffer_clear(&question->encoded);
    free(question);
    task_schedule(on_change);
}

static void on_reply(void *unused, uint8_t slot, Bytes payload)
{
    Question *question = slot < VOLUME_SLOTS ? slots[slot] : NULL;
    VolumeReply reply;
    if (!question || !message_decode(&volume_reply_schema, payload, &reply)) {
        call_reject_message(serving, slot);
    } else if (reply.error == EAGAIN) {
        question->sent = false;
        alarm_start(&retry, RETRY_MS);
    } else {
        slots[slot] = NULL;
        conclude(question, &reply);
        send_all(NULL);
    }
}

static void hang_up(void *unused, Status status)
{
    call_succeed(serving);
    serving = NULL;
    up = false;
    for (size_t slot = 0; slot < VOLUME_SLOTS; slot++)
        if (slots[slot])
            slots[slot]->sent = false;
}

static bool is_append(const Question *question)
{
    return question && question->request.flags & VOLUME_APPEND;
}

/* To conclude one may bring up the next, of what was gathered behind it. */
static void skip_appends(void)
{
    for (size_t slot = 0; slot < VOLUME_SLOTS; slot++) {
        if (is_append(slots[slot])) {
            list_append(&waiting, &slots[slot]->link);
            slots[slot] = NULL;
        }
    }
    for (Link *link = waiting.first; link;) {
        Question *question = CONTAINER_OF(link, Question, link);
        link = link->next;
        if (is_append(question)) {
            link_remove(&question->link);
            conclude(question, &(VolumeReply){0});
            link = waiting.first;
        }
    }
}

void volume_link_accept(Call *call, Task *changed)
{
    static const CallHandler handler = {.message = on_reply, .lost = hang_up};
    const GuestServe *request = &call->request.serve;
    if (serving)
        hang_up(NULL, STATUS_OK);
    on_change = changed;
    if (request->branched)
        skip_appends();

    serving = call;
    up = true;
    generation = request->generation;
    next_id = next_id > request->first_id ? next_id : request->first_id;
    call_set_handler(call, &handler, NULL);
    send_all(NULL);
    task_schedule(changed);
}

bool volume_link_is_up(void)
{
    return up;
}

size_t volume_link_backlog(void)
{
    return backlog;
}

void volume_link_expect(bool mounted)
{
    expected = mounted;
}

bool volume_link_is_awaited(void)
{
    return expected && (!up || backlog > 0);
}
