#include "http/exchange.h"

#include "base/error.h"

static void on_delivery(void *data)
{
    exchange_deliver(data);
}

HttpExchange *exchange_new(const CarrierOps *ops, void *carrier)
{
    HttpExchange *exchange = g_rc_box_new0(HttpExchange);
    exchange->ops = ops;
    exchange->carrier = carrier;
    exchange->delivery = (Deferred){on_delivery, exchange};
    return exchange_ref(exchange);
}

HttpExchange *exchange_ref(HttpExchange *exchange)
{
    return g_rc_box_acquire(exchange);
}

static void exchange_clear(void *data)
{
    HttpExchange *exchange = data;
    deferred_cancel(&exchange->delivery);
    received_head_clear(&exchange->incoming);
    received_head_clear(&exchange->trailers);
    buffer_clear(&exchange->held);
    buffer_clear(&exchange->gathering.body);
    g_clear_error(&exchange->error);
}

void exchange_unref(HttpExchange *exchange)
{
    g_rc_box_release_full(exchange, exchange_clear);
}

static void set_error(HttpExchange *exchange, const GError *error)
{
    if (!exchange->error)
        exchange->error = g_error_copy(error);
    deferred_schedule(&exchange->delivery);
}

void exchange_detach(HttpExchange *exchange, const GError *error)
{
    exchange->carrier = NULL;
    if (error)
        set_error(exchange, error);
    exchange_unref(exchange);
}

static void report_consumed(HttpExchange *exchange, size_t size)
{
    if (exchange->carrier && size > 0)
        exchange->ops->consumed(exchange->carrier, size);
}

static void abandon(HttpExchange *exchange)
{
    size_t size = buffer_size(&exchange->held);
    buffer_clear(&exchange->held);
    report_consumed(exchange, size);
    if (exchange->carrier)
        exchange->ops->abandon(exchange->carrier);
}

/* The owner asked for something that would break the protocol. */
static void refuse_to_send(HttpExchange *exchange, const GError *error)
{
    set_error(exchange, error);
    exchange->whole = false;
    abandon(exchange);
}

static bool is_listening(const HttpExchange *exchange)
{
    return exchange->handler && !exchange->silent;
}

static bool is_reading(const HttpExchange *exchange)
{
    return is_listening(exchange) && !exchange->paused;
}

static bool can_send(const HttpExchange *exchange, Outgoing state)
{
    return exchange->carrier && !exchange->error && exchange->outgoing == state;
}

/* A client that asked first is told to send its body only once somebody wants it. */
static void invite_body(HttpExchange *exchange)
{
    if (exchange->incoming.expects_continue && is_reading(exchange) &&
        can_send(exchange, OUTGOING_NOTHING)) {
        exchange->incoming.expects_continue = false;
        exchange->ops->send_continue(exchange->carrier);
    }
}

static void finish_gathering(HttpExchange *exchange, const GError *error)
{
    auto_buffer Buffer body = exchange->gathering.body;
    HttpBodyCallback done = exchange->gathering.done;
    exchange->gathering = (Gathering){0};
    exchange->handler = NULL;
    done(exchange, error ? NO_BYTES : buffer_bytes(&body), error, exchange->data);
}

static bool check_gathering_limit(HttpExchange *exchange, uint64_t size)
{
    if (size <= exchange->gathering.limit)
        return true;
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_TOO_LARGE, "the body is larger than %zu bytes", exchange->gathering.limit);
    finish_gathering(exchange, error);
    return false;
}

static void on_gather_body(HttpExchange *exchange, Bytes bytes, void *data)
{
    if (check_gathering_limit(exchange, buffer_size(&exchange->gathering.body) + bytes.size))
        buffer_append(&exchange->gathering.body, bytes);
}

static void on_gather_end(HttpExchange *exchange, void *data)
{
    finish_gathering(exchange, NULL);
}

static void on_gather_failed(HttpExchange *exchange, const GError *error, void *data)
{
    finish_gathering(exchange, error);
}

static const HttpHandler gathering_handler = {
    .body = on_gather_body, .end = on_gather_end, .failed = on_gather_failed};

void http_gather_body(HttpExchange *exchange, size_t limit, HttpBodyCallback done, void *data)
{
    exchange->gathering.done = done;
    exchange->gathering.limit = limit;
    exchange->paused = false;
    /* Whoever waits for the end of a request declines its upgrade. */
    if (!exchange->is_client && exchange->incoming.head.upgrade &&
        exchange->outgoing == OUTGOING_NOTHING) {
        exchange->incoming.head.upgrade = NULL;
        exchange->whole = true;
    }
    http_exchange_set_handler(exchange, &gathering_handler, data);
}

static void deliver_body(HttpExchange *exchange, Bytes bytes)
{
    if (is_listening(exchange) && exchange->handler->body)
        exchange->handler->body(exchange, bytes, exchange->data);
    report_consumed(exchange, bytes.size);
}

/* A response that came whole is still good when its connection fails afterwards. */
static bool failure_is_due(const HttpExchange *exchange)
{
    return exchange->error && !(exchange->is_client && exchange->whole && !exchange->end_delivered);
}

void exchange_deliver(HttpExchange *exchange)
{
    g_autoptr(HttpExchange) self = exchange_ref(exchange);
    deferred_cancel(&self->delivery);

    if (is_listening(self) && self->head_due) {
        self->head_due = false;
        if (self->handler->head)
            self->handler->head(self, &self->incoming.head, self->data);
    }
    if (is_listening(self) && self->handler == &gathering_handler && !self->whole)
        check_gathering_limit(self, MAX(self->incoming.head.length, 0));
    invite_body(self);

    if (is_reading(self) && !failure_is_due(self) && buffer_size(&self->held) > 0) {
        auto_buffer Buffer held = self->held;
        self->held = (Buffer){0};
        deliver_body(self, buffer_bytes(&held));
    }
    if (is_reading(self) && !failure_is_due(self) && self->whole && !self->end_delivered) {
        self->end_delivered = true;
        if (self->handler->end)
            self->handler->end(self, self->data);
    }
    if (is_listening(self) && failure_is_due(self)) {
        self->silent = true;
        if (self->handler->failed)
            self->handler->failed(self, self->error, self->data);
    }
}

void exchange_receive(HttpExchange *exchange, Bytes body)
{
    g_autoptr(HttpExchange) self = exchange_ref(exchange);
    self->incoming.expects_continue = false;
    if (self->silent || self->error)
        report_consumed(self, body.size);
    else if (is_reading(self) && !self->head_due && buffer_size(&self->held) == 0)
        deliver_body(self, body);
    else
        buffer_append(&self->held, body);
}

void exchange_drained(HttpExchange *exchange)
{
    if (!exchange->congested || exchange->error)
        return;
    exchange->congested = false;
    if (is_listening(exchange) && exchange->handler->drained)
        exchange->handler->drained(exchange, exchange->data);
}

void http_exchange_set_handler(HttpExchange *exchange, const HttpHandler *handler, void *data)
{
    exchange->handler = handler;
    exchange->data = data;
    deferred_schedule(&exchange->delivery);
}

const HttpHead *http_incoming(const HttpExchange *exchange)
{
    return &exchange->incoming.head;
}

const HttpHead *http_trailers(const HttpExchange *exchange)
{
    return &exchange->trailers.head;
}

bool http_over_http2(const HttpExchange *exchange)
{
    return exchange->http2;
}

void http_set_reading(HttpExchange *exchange, bool reading)
{
    if (reading && exchange->paused)
        deferred_schedule(&exchange->delivery);
    exchange->paused = !reading;
}

void http_send_head(HttpExchange *exchange, const HttpHead *head)
{
    if (!can_send(exchange, OUTGOING_NOTHING))
        return;
    const HttpHead *request = &exchange->incoming.head;
    bool switching = head->status == 101;
    g_autoptr(GError) error = NULL;
    if (head_check_response(head, &error) && switching && !request->upgrade)
        fail(&error, STATUS_INVALID, "the request did not ask to switch protocols");
    if (error) {
        refuse_to_send(exchange, error);
        return;
    }
    if (head->status < 300)
        invite_body(exchange);
    exchange->bodiless =
        !switching && (!status_has_body(head->status) || g_strcmp0(request->method, "HEAD") == 0);
    exchange->unsent = switching || exchange->bodiless ? HTTP_UNKNOWN_LENGTH : head->length;
    exchange->outgoing = OUTGOING_BODY;
    exchange->ops->send_head(exchange->carrier, head);
}

static void refuse_wrong_length(HttpExchange *exchange)
{
    g_autoptr(GError) error = NULL;
    fail(&error, STATUS_INVALID, "the body does not have the length that was announced");
    refuse_to_send(exchange, error);
}

void http_send_body(HttpExchange *exchange, Bytes bytes)
{
    if (!can_send(exchange, OUTGOING_BODY) || exchange->bodiless || bytes.size == 0)
        return;
    if (exchange->unsent != HTTP_UNKNOWN_LENGTH) {
        if (bytes.size > (uint64_t)exchange->unsent) {
            refuse_wrong_length(exchange);
            return;
        }
        exchange->unsent -= (int64_t)bytes.size;
    }
    if (exchange->ops->send_body(exchange->carrier, bytes))
        exchange->congested = true;
}

void http_send_trailers(HttpExchange *exchange, const HttpHead *trailers)
{
    if (!can_send(exchange, OUTGOING_BODY))
        return;
    g_autoptr(GError) error = NULL;
    if (exchange->unsent > 0) {
        refuse_wrong_length(exchange);
    } else if (!head_check_fields(trailers, &error)) {
        refuse_to_send(exchange, error);
    } else {
        exchange->outgoing = OUTGOING_ENDED;
        exchange->ops->send_end(exchange->carrier, trailers);
    }
}

void http_send_end(HttpExchange *exchange)
{
    http_send_trailers(exchange, &(HttpHead){0});
}

bool http_congested(const HttpExchange *exchange)
{
    return exchange->congested || exchange->error;
}

void http_exchange_release(HttpExchange *exchange)
{
    exchange->silent = true;
    abandon(exchange);
    exchange_unref(exchange);
}

void http_respond(HttpExchange *exchange, unsigned status, const char *content_type, Bytes body)
{
    HttpHeader header = {"content-type", content_type};
    http_send_head(exchange, &(HttpHead){.status = status,
                                         .headers = &header,
                                         .header_count = content_type ? 1 : 0,
                                         .length = (int64_t)body.size});
    http_send_body(exchange, body);
    http_send_end(exchange);
    http_exchange_release(exchange);
}
