/* Runs the event loop by hand, and a transport whose other end is the test. */
#pragma once

#include "base/loop.h"
#include "base/transport.h"

#define RUN_UNTIL(condition) \
    while (!(condition))     \
    run_turn(1)

static inline void stop_loop(void *data)
{
    loop_stop();
}

/* Does all that is ready, and all that becomes ready within the time. */
static inline void run_turn(unsigned milliseconds)
{
    Timer *timer = timer_new(stop_loop, NULL);
    timer_start(timer, milliseconds);
    loop_run();
    timer_free(timer);
}

typedef struct {
    Transport transport;
    GString *written;
    bool reading, congested, shut, closed, aborted;
} Fake;

static inline void fake_write(Transport *transport, Bytes bytes)
{
    g_string_append_len(((Fake *)transport)->written, (const char *)bytes.data, (gssize)bytes.size);
}

static inline bool fake_congested(const Transport *transport)
{
    return ((const Fake *)transport)->congested;
}

static inline void fake_set_reading(Transport *transport, bool reading)
{
    ((Fake *)transport)->reading = reading;
}

static inline void fake_shutdown(Transport *transport)
{
    ((Fake *)transport)->shut = true;
}

static inline void fake_close(Transport *transport, bool flush)
{
    Fake *fake = (Fake *)transport;
    g_assert_false(fake->closed);
    fake->closed = true;
    fake->aborted = !flush;
}

static inline Fake *fake_new(void)
{
    static const TransportOps ops = {fake_write, fake_congested, fake_set_reading, fake_shutdown,
                                     fake_close};
    Fake *fake = g_new(Fake, 1);
    *fake = (Fake){{&ops}, g_string_new(NULL)};
    return fake;
}

static inline void fake_free(Fake *fake)
{
    g_assert_true(fake->closed);
    g_string_free(fake->written, true);
    g_free(fake);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fake, fake_free)

/* Delivers the bytes in an allocation of their own, so that a sanitizer sees any overrun. */
static inline void fake_feed(Fake *fake, Bytes bytes)
{
    if (fake->closed || bytes.size == 0)
        return;
    g_autofree void *copy = g_memdup2(bytes.data, bytes.size);
    fake->transport.handler->received(BYTES(copy, bytes.size), fake->transport.data);
    run_turn(0);
}

static inline void fake_feed_end(Fake *fake)
{
    if (!fake->closed)
        fake->transport.handler->ended(NULL, fake->transport.data);
    run_turn(0);
}

/* Changes, drops or repeats a few bytes. */
static inline GString *mutate(GRand *random, Bytes original)
{
    GString *text = g_string_new_len((const char *)original.data, (gssize)original.size);
    for (int count = g_rand_int_range(random, 1, 4); count > 0; count--) {
        int at = g_rand_int_range(random, 0, (int)text->len);
        int kind = g_rand_int_range(random, 0, 3);
        if (kind == 0)
            text->str[at] = (char)g_rand_int(random);
        else if (kind == 1)
            g_string_erase(text, at, 1);
        else
            g_string_insert_c(text, at, text->str[g_rand_int_range(random, 0, (int)text->len)]);
    }
    return text;
}
