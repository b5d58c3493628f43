#include "gateway/uplink.h"

#include "base/error.h"
#include "base/loop.h"
#include "wire/tunnel.h"

#define RETRY_MS 50
/* Leaves room at the node for those that are being cancelled, and those that never queue. */
#define MAX_UNDER_WAY (UPLINK_MAX_OF_GATEWAY / 2)

struct Question {
    UplinkOp op;
    GBytes *body;
    Answered answered;
    void *data;
    Stream *stream; /* NULL between attempts */
    Timer *timer;   /* for the next attempt, or for the end of this one */
    gint64 give_up_at;
    GList link; /* has data while it is queued */
};

static Link *node;
static GQueue queued;
static unsigned under_way;

static void on_lost(const GError *error, void *unused)
{
    g_clear_pointer(&node, link_free);
}

void uplink_accept(Stream *stream)
{
    static const LinkHandler handler = {.lost = on_lost};
    g_clear_pointer(&node, link_free);
    node = tunnel_new(stream, CHANNEL_CALLER, &handler, NULL);
}

static void admit_next(void)
{
    if (under_way >= MAX_UNDER_WAY || !queued.head)
        return;
    Question *next = g_queue_pop_head_link(&queued)->data;
    next->link.data = NULL;
    under_way++;
    timer_start(next->timer, 0);
}

void question_cancel(Question *question)
{
    if (question->link.data)
        g_queue_unlink(&queued, &question->link);
    else
        under_way--;
    admit_next();
    if (question->stream)
        stream_close(question->stream, STATUS_CANCELLED, NO_BYTES);
    timer_free(question->timer);
    g_bytes_unref(question->body);
    g_free(question);
}

static void finish(Question *question, Status status, Bytes payload)
{
    g_autoptr(GError) error = stream_error(status, payload);
    Question finished = *question;
    question_cancel(question);
    finished.answered(error ? NO_BYTES : payload, error, finished.data);
}

static void on_closed(Status status, Bytes payload, void *data)
{
    Question *question = data;
    question->stream = NULL;
    if (status == STATUS_DISCONNECTED)
        timer_start(question->timer, RETRY_MS);
    else
        finish(question, status, payload);
}

static void attempt(Question *question)
{
    static const StreamHandler handler = {.closed = on_closed};
    StreamRequest request = {question->op, .payload = bytes_of_gbytes(question->body)};
    question->stream = node ? stream_open(link_channel(node), &request, &handler, question) : NULL;
    timer_start(question->timer, question->stream ? UPLINK_TIMEOUT_MS : RETRY_MS);
}

static void on_timer(void *data)
{
    Question *question = data;
    if (question->stream || question->link.data || g_get_monotonic_time() >= question->give_up_at)
        finish(question, STATUS_UNAVAILABLE, bytes_of_text("the control plane does not answer"));
    else
        attempt(question);
}

Question *uplink_ask(UplinkOp op, Bytes body, Answered answered, void *data)
{
    Question *question = g_new(Question, 1);
    *question =
        (Question){op,
                   g_bytes_new(body.data, body.size),
                   answered,
                   data,
                   .timer = timer_new(on_timer, question),
                   .give_up_at = g_get_monotonic_time() + UPLINK_WAIT_MS * G_TIME_SPAN_MILLISECOND};
    /* Of these there is one at a time, and a guest's requests must not crowd it out. */
    if (under_way < MAX_UNDER_WAY || op == UPLINK_AUDIT || op == UPLINK_POLICY) {
        under_way++;
        attempt(question);
    } else {
        question->link.data = question;
        g_queue_push_tail_link(&queued, &question->link);
        timer_start(question->timer, UPLINK_WAIT_MS);
    }
    return question;
}
