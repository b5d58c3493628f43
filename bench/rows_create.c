/* How fast sandboxes come into being: one at a time, all at once, and without end. */
#include "base/error.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"
#include "cli/say.h"

#define CREATE_SAMPLES 30
#define COLD_SAMPLES 20
#define BURST_SIZE 100
#define CHURN_CLIENTS 8
#define CHURN_MS 60000

static bool check_identity(Client *client, const E2bSandbox *sandbox, GError **error)
{
    return client_run(client, sandbox, "printf %s \"$HOSTNAME\"", sandbox->id, error);
}

static bool sample_creates(Bench *bench, size_t count, bool with_command, Samples *times,
                           GError **error)
{
    Client *client = bench->client;
    while (times->count < count) {
        if (!site_settle(bench->site, error))
            return false;
        double start = pace_now();
        E2bSandbox *sandbox = client_create(client, error);
        if (!sandbox ||
            (with_command && !client_run(client, sandbox, ECHO_COMMAND, ECHO_OUTPUT, error)))
            return false;
        samples_add_since(times, start);
        if ((!with_command && !check_identity(client, sandbox, error)) ||
            !client_kill(client, sandbox, error))
            return false;
    }
    return true;
}

bool bench_create(Bench *bench, GError **error)
{
    Samples times = {0};
    if (!sample_creates(bench, CREATE_SAMPLES, false, &times, error))
        return false;
    Figure create = figure_of("create", "ms", &times), runc = bench->baselines[BASELINE_RUNC];
    report_add(bench->report, row_at_most(create, 1. / 4, runc));
    report_add(bench->report,
               row_at_most(figure_single("create.p90", "ms", create.p90), 1. / 2, runc));
    return true;
}

bool bench_first_command(Bench *bench, GError **error)
{
    Samples times = {0};
    if (!sample_creates(bench, CREATE_SAMPLES, true, &times, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("first_command", "ms", &times), 1. / 2,
                                          bench->baselines[BASELINE_GVISOR]));
    return true;
}

bool bench_create_cold(Bench *bench, GError **error)
{
    Samples times = {0};
    if (!site_resize_pool(bench->site, 0, error) ||
        !sample_creates(bench, COLD_SAMPLES, false, &times, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("create_cold", "ms", &times), 1,
                                          bench->baselines[BASELINE_RESTORE]));
    return true;
}

static void report_with_failures(Bench *bench, Row row, const char *key, const Pending *outcome)
{
    row.spoilt = outcome->failures > 0;
    if (row.spoilt)
        say("  %u failed, the first with: %s", outcome->failures, outcome->error->message);
    report_add(bench->report, row);
    report_add(bench->report, row_below(figure_single(key, "count", outcome->failures), 0));
}

bool bench_burst(Bench *bench, GError **error)
{
    Client *client = bench->client;
    g_auto(Pending) burst = {BURST_SIZE};
    E2bSandbox *sandboxes[BURST_SIZE];
    double start = pace_now();
    for (size_t i = 0; i < BURST_SIZE; i++) {
        sandboxes[i] = client_track(client);
        e2b_create(client->e2b, SANDBOX_TIMEOUT_S, sandboxes[i], pending_finish, &burst);
    }
    if (!client_wait(client, &burst, error))
        return false;
    Figure time = figure_single("burst", "ms", pace_now() - start);

    for (size_t i = 0; i < BURST_SIZE; i++) {
        g_autoptr(GError) problem = NULL;
        if (*sandboxes[i]->id && !client_stat(client, sandboxes[i], &problem))
            pending_note(&burst, problem);
        if (!pace_check(error))
            return false;
    }
    report_with_failures(bench, row_at_most(time, 50, bench->baselines[BASELINE_RESTORE]),
                         "burst.failures", &burst);
    return true;
}

typedef struct {
    Client *client;
    double end;
    unsigned cycles; /* in which nothing failed */
    Pending pending;
} Churn;

/* One client, which goes round: create, command, kill. */
typedef struct {
    Churn *churn;
    E2bSandbox *sandbox;
    Shell shell;
    bool failed;
} Churner;

static void begin_cycle(Churner *churner);

static void note_step(Churner *churner, const GError *error)
{
    pending_note(&churner->churn->pending, error);
    churner->failed |= error != NULL;
}

static void on_killed(const json_t *reply, const GError *error, void *data)
{
    Churner *churner = data;
    note_step(churner, error);
    churner->churn->cycles += !churner->failed;
    /* One that is still there is tried again when the row ends. */
    if (error)
        churner->sandbox = client_track(churner->churn->client);
    *churner->sandbox->id = '\0';
    begin_cycle(churner);
}

static void on_echoed(const json_t *reply, const GError *error, void *data)
{
    Churner *churner = data;
    note_step(churner, error);
    e2b_kill(churner->churn->client->e2b, churner->sandbox, on_killed, churner);
}

static void on_created(const json_t *reply, const GError *error, void *data)
{
    Churner *churner = data;
    note_step(churner, error);
    if (error)
        begin_cycle(churner);
    else
        shell_start(&churner->shell, churner->churn->client, churner->sandbox);
}

static void begin_cycle(Churner *churner)
{
    Churn *churn = churner->churn;
    churner->failed = false;
    if (pace_now() < churn->end && pace_check(NULL))
        e2b_create(churn->client->e2b, SANDBOX_TIMEOUT_S, churner->sandbox, on_created, churner);
    else
        pending_finish(NULL, NULL, &churn->pending);
}

static bool run_churn(Churn *churn, GError **error)
{
    Churner churners[CHURN_CLIENTS];
    for (Churner *churner = churners; churner < churners + CHURN_CLIENTS; churner++) {
        *churner = (Churner){
            churn, client_track(churn->client), {ECHO_COMMAND, ECHO_OUTPUT, on_echoed, churner}};
        begin_cycle(churner);
    }
    if (pending_wait(&churn->pending, CHURN_MS + STEP_TIMEOUT_MS, error))
        return pace_check(error);
    for (size_t i = 0; i < CHURN_CLIENTS; i++)
        shell_clear(&churners[i].shell);
    client_drop_calls(churn->client);
    return false;
}

bool bench_churn(Bench *bench, GError **error)
{
    double start = pace_now();
    Churn churn = {bench->client, start + CHURN_MS, .pending = {CHURN_CLIENTS}};
    bool ran = run_churn(&churn, error);
    Figure rate = figure_single("churn", "1/s", churn.cycles * 1000 / (pace_now() - start));
    if (ran)
        report_with_failures(bench, row_at_least(rate, 2, bench->baselines[BASELINE_STOCK_RATE]),
                             "churn.failures", &churn.pending);
    pending_clear(&churn.pending);
    return ran;
}
