/* The results, as a table or as JSON. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "bench/figure.h"

/* A figure and its target: at most, or at least, `factor` times `base`. */
typedef struct {
    Figure figure;
    Figure base; /* without a key, a fixed limit */
    double factor;
    bool at_least;
    bool spoilt; /* by failures, so unmet whatever its value */
} Row;

Row row_at_most(Figure figure, double factor, Figure base);
Row row_at_least(Figure figure, double factor, Figure base);
Row row_below(Figure figure, double limit);
/* For a key that could not be measured. */
Row row_missing(const char *key);
/* The value over its base; NAN under a fixed limit. */
double row_ratio(const Row *row);

typedef struct Report Report;

Report *report_new(void);
void report_free(Report *report);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Report, report_free)

/* Keys and units must outlive the report. */
void report_add(Report *report, Row row);
void report_add_baseline(Report *report, Figure figure);

/* Each ends with a newline. */
char *report_table(const Report *report, const char *accelerator);
char *report_json(const Report *report, const char *accelerator);
