#include "bench/report.h"

#include <math.h>

#include "cli/host.h"
#include "cli/reply.h"

#define JSON_DIGITS 6
#define FIGURE_COLUMNS "%-25s %8s %8s  "
#define TARGET_COLUMNS "%-6s %2s %8s %7s  %-18s %s\n"

struct Report {
    GArray *rows;      /* Row */
    GArray *baselines; /* Figure */
};

typedef struct {
    char text[32];
} Cell;

Row row_at_most(Figure figure, double factor, Figure base)
{
    return (Row){figure, base, factor};
}

Row row_at_least(Figure figure, double factor, Figure base)
{
    return (Row){figure, base, factor, .at_least = true};
}

Row row_below(Figure figure, double limit)
{
    return row_at_most(figure, 1, figure_single(NULL, figure.unit, limit));
}

Row row_missing(const char *key)
{
    return row_below(figure_single(key, "", NAN), NAN);
}

static double row_limit(const Row *row)
{
    return row->factor * row->base.value;
}

double row_ratio(const Row *row)
{
    return row->base.key ? row->figure.value / row->base.value : NAN;
}

static bool row_met(const Row *row)
{
    double value = row->figure.value;
    return !row->spoilt && (row->at_least ? value >= row_limit(row) : value <= row_limit(row));
}

Report *report_new(void)
{
    Report *report = g_new(Report, 1);
    report->rows = g_array_new(FALSE, FALSE, sizeof(Row));
    report->baselines = g_array_new(FALSE, FALSE, sizeof(Figure));
    return report;
}

void report_free(Report *report)
{
    g_array_unref(report->rows);
    g_array_unref(report->baselines);
    g_free(report);
}

void report_add(Report *report, Row row)
{
    g_array_append_val(report->rows, row);
}

void report_add_baseline(Report *report, Figure figure)
{
    g_array_append_val(report->baselines, figure);
}

static Cell cell(double number)
{
    Cell result = {"-"};
    int decimals = number == 0 ? 0 : (number < 1) + (number < 10) + (number < 100);
    if (isfinite(number))
        g_snprintf(result.text, sizeof result.text, "%.*f", decimals, number);
    return result;
}

static void append_figure(GString *table, const Figure *figure)
{
    g_string_append_printf(table, FIGURE_COLUMNS, figure->key, cell(figure->value).text,
                           cell(figure->p90).text);
}

char *report_table(const Report *report, const char *accelerator)
{
    GString *table = g_string_new(NULL);
    g_string_append_printf(table, "Accelerator: %s, %s\n\n" FIGURE_COLUMNS TARGET_COLUMNS,
                           accelerator, host_describe_accelerator(accelerator), "KEY", "P50", "P90",
                           "UNIT", "", "LIMIT", "RATIO", "TO", "MET");
    for (unsigned i = 0; i < report->rows->len; i++) {
        const Row *row = &g_array_index(report->rows, Row, i);
        append_figure(table, &row->figure);
        g_string_append_printf(table, TARGET_COLUMNS, row->figure.unit,
                               row->at_least ? ">=" : "<=", cell(row_limit(row)).text,
                               cell(row_ratio(row)).text, row->base.key ? row->base.key : "-",
                               row_met(row) ? "yes" : "NO");
    }
    if (report->baselines->len > 0)
        g_string_append_printf(table, "\n" FIGURE_COLUMNS "UNIT\n", "BASELINE", "P50", "P90");
    for (unsigned i = 0; i < report->baselines->len; i++) {
        const Figure *figure = &g_array_index(report->baselines, Figure, i);
        append_figure(table, figure);
        g_string_append_printf(table, "%s\n", figure->unit);
    }
    return g_string_free(table, FALSE);
}

static json_t *number_json(double number)
{
    return isfinite(number) ? json_real(number) : json_null();
}

static json_t *figure_json(const Figure *figure)
{
    json_t *object = json_pack("{s:s, s:o, s:s}", "key", figure->key, "value",
                               number_json(figure->value), "unit", figure->unit);
    if (isfinite(figure->p90))
        json_object_update_new(object,
                               json_pack("{s:f, s:f}", "p50", figure->value, "p90", figure->p90));
    return object;
}

static json_t *row_json(const Row *row)
{
    json_t *object = figure_json(&row->figure);
    json_object_update_new(object,
                           json_pack("{s:o, s:b, s:o}", "limit", number_json(row_limit(row)), "met",
                                     row_met(row), "ratio", number_json(row_ratio(row))));
    return object;
}

char *report_json(const Report *report, const char *accelerator)
{
    json_t *rows = json_array(), *baselines = json_array();
    for (unsigned i = 0; i < report->rows->len; i++)
        json_array_append_new(rows, row_json(&g_array_index(report->rows, Row, i)));
    for (unsigned i = 0; i < report->baselines->len; i++)
        json_array_append_new(baselines, figure_json(&g_array_index(report->baselines, Figure, i)));
    g_autoptr(json_t) object =
        json_pack("{s:s, s:o, s:o}", "accel", accelerator, "rows", rows, "baselines", baselines);
    g_autofree char *text = json_dumps(object, JSON_REAL_PRECISION(JSON_DIGITS));
    return g_strconcat(text, "\n", NULL);
}
