#include <glib.h>

#include "wire/message.h"

typedef struct {
    bool flag;
    uint32_t small;
    uint64_t large;
    int64_t time;
    const char *text;
    char name[4];
    Bytes bytes;
    TextList list;
} Sample;

#define OLDER_FIELDS                                                                      \
    FIELD(Sample, flag), FIELD(Sample, small), FIELD(Sample, large), FIELD(Sample, time), \
        FIELD(Sample, text), FIELD(Sample, name), FIELD(Sample, bytes)

DEFINE_SCHEMA(older_schema, Sample, OLDER_FIELDS);
DEFINE_SCHEMA(schema, Sample, OLDER_FIELDS, FIELD(Sample, list));

#define LITERAL(text)                             \
    {                                             \
        (const uint8_t *)(text), sizeof(text) - 1 \
    }

static const Sample full = {true,   UINT32_MAX, UINT64_MAX,      INT64_MIN,
                            "text", "abc",      LITERAL("\0\1"), {"a\0\0b", 5}};

static void assert_same(const Sample *got, const Sample *wanted)
{
    g_assert_cmpint(got->flag, ==, wanted->flag);
    g_assert_cmpuint(got->small, ==, wanted->small);
    g_assert_cmpuint(got->large, ==, wanted->large);
    g_assert_cmpint(got->time, ==, wanted->time);
    g_assert_cmpstr(got->text, ==, wanted->text ? wanted->text : "");
    g_assert_cmpstr(got->name, ==, wanted->name);
    g_assert_cmpmem(got->bytes.data, got->bytes.size, wanted->bytes.data, wanted->bytes.size);
    g_assert_cmpmem(got->list.data, got->list.size, wanted->list.data, wanted->list.size);
}

static void assert_round_trip(const Schema *writer, const Schema *reader, const Sample *sample)
{
    auto_buffer Buffer buffer = {0};
    Sample got = full;
    g_assert_true(message_decode(reader, message_encode(writer, sample, &buffer), &got));
    assert_same(&got, sample);
}

static void test_round_trips(void)
{
    assert_round_trip(&schema, &schema, &full);
    assert_round_trip(&schema, &schema, &(Sample){0});
    assert_round_trip(&schema, &schema, &(Sample){.list = {"", 1}});
    for (int bit = 0; bit < 64; bit++) {
        uint64_t power = UINT64_C(1) << bit;
        assert_round_trip(&schema, &schema,
                          &(Sample){.large = power, .time = (int64_t)(power - 1)});
    }
    g_assert_cmpuint(text_list_count(full.list), ==, 3);
}

/* Snapshots keep guests that speak exactly this. */
static void test_bytes_are_fixed(void)
{
    static const Bytes wanted = LITERAL("\1\xac\2\0\0\3hi\0");
    auto_buffer Buffer buffer = {0};
    Bytes got = message_encode(&schema, &(Sample){true, 300, .text = "hi"}, &buffer);
    g_assert_cmpmem(got.data, got.size, wanted.data, wanted.size);
}

static void test_growth(void)
{
    Sample without_list = full, got;
    without_list.list = (TextList){0};
    assert_round_trip(&older_schema, &schema, &without_list);
    assert_round_trip(&schema, &older_schema, &without_list);
    auto_buffer Buffer buffer = {0};
    g_assert_false(message_decode(&older_schema, message_encode(&schema, &full, &buffer), &got));
}

/* From an allocation of its own, so that a sanitizer sees any overrun. */
static bool is_readable(Bytes bytes)
{
    g_autofree void *copy = g_memdup2(bytes.data, bytes.size);
    Sample got;
    if (!message_decode(&schema, BYTES(copy, bytes.size), &got))
        return false;
    g_assert_cmpuint(text_list_count(got.list), <=, got.list.size);
    assert_round_trip(&schema, &schema, &got);
    return true;
}

static void test_truncation_and_leftovers(void)
{
    auto_buffer Buffer buffer = {0};
    Bytes whole = message_encode(&schema, &full, &buffer);
    size_t readable = 0;
    for (size_t size = 0; size < whole.size; size++)
        readable += is_readable(BYTES(whole.data, size));
    /* Only a cut between fields leaves a message, an older one. */
    g_assert_cmpuint(readable, ==, schema.field_count);

    buffer_append(&buffer, BYTES("", 1));
    g_assert_false(is_readable(buffer_bytes(&buffer)));
}

static void test_wrong_values(void)
{
    static const Bytes cases[] = {
        LITERAL("\2"),                                             /* no flag */
        LITERAL("\0\x80\x80\x80\x80\x10"),                         /* 33 bits */
        LITERAL("\0\0\xff\xff\xff\xff\xff\xff\xff\xff\xff\2"),     /* 65 bits */
        LITERAL("\0\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff\xff\1"), /* a size that wraps */
        LITERAL("\0\0\0\0\2hi"),                                   /* text with no end */
        LITERAL("\0\0\0\0\4h\0i\0"),                               /* and with two */
        LITERAL("\0\0\0\0\0\5long\0"),                             /* too long a name */
        LITERAL("\0\0\0\0\0\0\0\3h\0i"),                           /* a list with no end */
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        g_assert_false(is_readable(cases[i]));
}

static void test_random_bytes(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    unsigned readable = 0;
    for (int round = 0; round < 100000; round++) {
        uint8_t bytes[20];
        for (size_t i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)(g_rand_int(random) % (g_rand_int(random) % 8 ? 3 : 256));
        readable += is_readable(BYTES(bytes, g_rand_int(random) % sizeof bytes));
    }
    g_assert_cmpuint(readable, >, 1000);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/message/round-trips", test_round_trips);
    g_test_add_func("/message/bytes-are-fixed", test_bytes_are_fixed);
    g_test_add_func("/message/growth", test_growth);
    g_test_add_func("/message/truncation-and-leftovers", test_truncation_and_leftovers);
    g_test_add_func("/message/wrong-values", test_wrong_values);
    g_test_add_func("/message/random-bytes", test_random_bytes);
    return g_test_run();
}
