/* The arithmetic that decides whether a target is met. */
#include "bench/report.h"
#include "cli/reply.h"

static void test_percentiles(void)
{
    Samples samples = {0};
    for (int value = 20; value > 0; value--)
        samples_add(&samples, value);
    Figure time = figure_of("time", "ms", &samples);
    g_assert_cmpfloat(time.value, ==, 10);
    g_assert_cmpfloat(time.p90, ==, 18);

    /* The 90th percentile of a rate is on its slow side. */
    Figure rate = figure_throughput("rate", 9, &samples);
    g_assert_cmpfloat(rate.value, ==, 900);
    g_assert_cmpfloat(rate.p90, ==, 500);
}

static json_t *judge(Row row)
{
    g_autoptr(Report) report = report_new();
    report_add(report, row);
    g_autofree char *text = report_json(report, "tcg");
    g_autoptr(json_t) object = json_loads(text, 0, NULL);
    g_assert_cmpstr(reply_text(object, "accel"), ==, "tcg");
    return json_incref(json_array_get(json_object_get(object, "rows"), 0));
}

static void assert_verdict(Row row, double expected_limit, bool expected_met)
{
    g_autoptr(json_t) object = judge(row);
    double limit = -1;
    int met = -1;
    json_unpack(object, "{s:F, s:b}", "limit", &limit, "met", &met);
    g_assert_cmpfloat(limit, ==, expected_limit);
    g_assert_cmpint(met, ==, expected_met);
}

static void test_verdicts(void)
{
    Figure eight = figure_single("eight", "ms", 8), base = figure_single("base", "ms", 32);
    assert_verdict(row_at_most(eight, 1. / 4, base), 8, true);
    assert_verdict(row_at_most(eight, 1. / 8, base), 4, false);
    assert_verdict(row_at_least(eight, 1. / 8, base), 4, true);
    assert_verdict(row_at_least(eight, 1. / 2, base), 16, false);
    assert_verdict(row_below(eight, 0), 0, false);

    Row spoilt = row_at_most(eight, 1, base);
    spoilt.spoilt = true;
    assert_verdict(spoilt, 32, false);
}

static void test_missing(void)
{
    g_autoptr(json_t) row = judge(row_missing("create"));
    g_assert_cmpstr(reply_text(row, "key"), ==, "create");
    g_assert_true(json_is_null(json_object_get(row, "value")));
    g_assert_true(json_is_false(json_object_get(row, "met")));
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/bench/percentiles", test_percentiles);
    g_test_add_func("/bench/verdicts", test_verdicts);
    g_test_add_func("/bench/missing", test_missing);
    return g_test_run();
}
