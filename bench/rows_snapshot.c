/*
 * Checkpoints and what is built on them. Before each sample the guest rewrites memory, and whoever
 * comes back from a snapshot must show the same. "Until it answers" includes a client's first call.
 */
#include "base/error.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"

#define SAMPLES 20
#define LARGE_SAMPLES 3
/* What WRITTEN_MIB may grow to, with the pages that the guest changes to write it. */
#define CHANGED_LIMIT_MIB 32

#define MANY_CHILDREN 16
#define MANY_WRITTEN_MIB 512
#define MANY_ALLOWANCE_MIB 768

#define SPACE_API "/space/v1"
#define DIGEST_COMMAND "tail -c 1M " WRITTEN_FILE " | cksum"
/* A child maps only the pages that it has touched. */
#define READ_ALL_COMMAND "cat " WRITTEN_FILE " >/dev/null && " DIGEST_COMMAND

/* A sandbox, and the digest of the memory that it wrote last. */
typedef struct {
    Bench *bench;
    E2bSandbox *sandbox;
    char *digest;
} Writer;

static void writer_clear(Writer *writer)
{
    g_free(writer->digest);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Writer, writer_clear)

/* Creates the sandbox on first use. Returns with the node at rest. */
static bool rewrite(Writer *writer, unsigned mib, GError **error)
{
    Client *client = writer->bench->client;
    if (!writer->sandbox)
        writer->sandbox = client_create(client, error);
    if (!writer->sandbox)
        return false;
    g_autofree char *command = g_strdup_printf(WRITE_COMMAND " && " DIGEST_COMMAND, mib);
    g_free(writer->digest);
    writer->digest = client_capture(client, writer->sandbox, command, error);
    return writer->digest && site_settle(writer->bench->site, error);
}

/* Takes `request`. */
static json_t *post(Writer *writer, const char *prefix, const char *action, json_t *request,
                    GError **error)
{
    return client_post(writer->bench->client, prefix, writer->sandbox, action, request, error);
}

/* Ends the sample at the guest's first answer, and then checks its memory. */
static bool await_return(Bench *bench, const E2bSandbox *sandbox, const char *digest, double start,
                         Samples *times, GError **error)
{
    if (!client_stat(bench->client, sandbox, error))
        return false;
    samples_add_since(times, start);
    return client_run(bench->client, sandbox, DIGEST_COMMAND, digest, error);
}

typedef struct {
    Samples durable, frozen, changed_mib;
} Checkpoints;

static json_t *take_checkpoint(Writer *writer, GError **error)
{
    return post(writer, SPACE_API, "snapshots", json_pack("{s:s}", "kind", "full"), error);
}

static bool sample_checkpoints(Writer *writer, unsigned mib, size_t count, Checkpoints *samples,
                               GError **error)
{
    while (samples->durable.count < count) {
        if (!rewrite(writer, mib, error))
            return false;
        double start = pace_now(), frozen_us, changed;
        g_autoptr(json_t) reply = take_checkpoint(writer, error);
        if (!reply)
            return false;
        samples_add_since(&samples->durable, start);

        if (json_unpack(reply, "{s:F, s:F}", "frozenMicroseconds", &frozen_us, "changedBytes",
                        &changed) < 0)
            return fail(error, STATUS_INTERNAL, "the reply describes no snapshot");
        if (changed / MIB < mib)
            return fail(error, STATUS_INTERNAL, "%u MiB were written, but only %.0f bytes stored",
                        mib, changed);
        samples_add(&samples->frozen, frozen_us / 1000);
        samples_add(&samples->changed_mib, changed / MIB);
    }
    return true;
}

bool bench_checkpoint(Bench *bench, GError **error)
{
    g_auto(Writer) writer = {bench};
    Checkpoints samples = {0};
    if (!sample_checkpoints(&writer, WRITTEN_MIB, SAMPLES, &samples, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("checkpoint", "ms", &samples.durable), 1. / 6,
                                          bench->baselines[BASELINE_SAVE]));
    report_add(bench->report, row_at_most(figure_of("checkpoint.frozen", "ms", &samples.frozen),
                                          1. / 6, bench->baselines[BASELINE_FREEZE]));
    return true;
}

bool bench_checkpoint_large(Bench *bench, GError **error)
{
    g_auto(Writer) writer = {bench};
    Checkpoints large = {0}, next = {0};
    if (!sample_checkpoints(&writer, LARGE_WRITTEN_MIB, LARGE_SAMPLES, &large, error) ||
        !sample_checkpoints(&writer, WRITTEN_MIB, 1, &next, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("checkpoint_large", "ms", &large.frozen),
                                          1. / 2, bench->baselines[BASELINE_FREEZE_LARGE]));
    Figure changed = figure_single("checkpoint_large.next", "MiB", next.changed_mib.values[0]);
    report_add(bench->report, row_below(changed, CHANGED_LIMIT_MIB));
    return true;
}

static bool fork_children(Writer *parent, size_t count, E2bSandbox **children, GError **error)
{
    json_t *request = json_pack("{s:i, s:i}", "count", (int)count, "timeout", SANDBOX_TIMEOUT_S);
    g_autoptr(json_t) results = post(parent, "", "fork", request, error);
    if (!results)
        return false;

    /* Goes on after a failure, so that the other children are killed later. */
    const char *problem = NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *result = json_array_get(results, i);
        children[i] = client_track(parent->bench->client);
        if (!e2b_read_sandbox(json_object_get(result, "sandbox"), children[i], NULL))
            problem = reply_text(json_object_get(result, "error"), "message");
    }
    return !problem || fail(error, STATUS_INTERNAL, "a child did not start: %s", problem);
}

bool bench_fork(Bench *bench, GError **error)
{
    g_auto(Writer) parent = {bench};
    Samples times = {0};
    while (times.count < SAMPLES) {
        if (!rewrite(&parent, WRITTEN_MIB, error))
            return false;
        double start = pace_now();
        E2bSandbox *child;
        if (!fork_children(&parent, 1, &child, error) ||
            !await_return(bench, child, parent.digest, start, &times, error) ||
            !client_kill(bench->client, child, error))
            return false;
    }
    double both = bench->baselines[BASELINE_SAVE].value + bench->baselines[BASELINE_RESTORE].value;
    report_add(bench->report, row_at_most(figure_of("fork", "ms", &times), 1. / 3,
                                          figure_single("save + restore", "ms", both)));
    return true;
}

static bool weigh_children(Bench *bench, double *mib, GError **error)
{
    g_auto(Writer) parent = {bench};
    E2bSandbox *children[MANY_CHILDREN];
    if (!rewrite(&parent, MANY_WRITTEN_MIB, error))
        return false;
    g_autoptr(Processes) before = bench_begin_census(bench, error);
    if (!before || !fork_children(&parent, MANY_CHILDREN, children, error))
        return false;
    for (size_t i = 0; i < MANY_CHILDREN; i++)
        if (!client_run(bench->client, children[i], READ_ALL_COMMAND, parent.digest, error))
            return false;
    g_autoptr(Processes) processes = bench_end_census(bench, before, MANY_CHILDREN, error);
    return processes && usage_sum(processes, usage_add_pss_mib, mib, error);
}

bool bench_fork_many(Bench *bench, GError **error)
{
    double idle_mib, children_mib;
    if (!bench_weigh_idle(bench, MANY_CHILDREN, &idle_mib, error) ||
        !client_kill_all(bench->client, error) || !weigh_children(bench, &children_mib, error))
        return false;
    Figure allowed = figure_single("16 idle + 768 MiB", "MiB", idle_mib + MANY_ALLOWANCE_MIB);
    report_add(bench->report,
               row_at_most(figure_single("fork_many", "MiB", children_mib), 1, allowed));
    return true;
}

bool bench_rollback(Bench *bench, GError **error)
{
    g_auto(Writer) writer = {bench};
    g_autoptr(json_t) snapshot =
        rewrite(&writer, WRITTEN_MIB, error) ? take_checkpoint(&writer, error) : NULL;
    if (!snapshot)
        return false;
    g_autofree char *saved_digest = g_strdup(writer.digest);

    Samples times = {0};
    while (times.count < SAMPLES) {
        if (!rewrite(&writer, WRITTEN_MIB, error))
            return false;
        double start = pace_now();
        json_t *request = json_pack("{s:s}", "snapshot", reply_text(snapshot, "id"));
        g_autoptr(json_t) reply = post(&writer, SPACE_API, "rollback", request, error);
        if (!reply || !await_return(bench, writer.sandbox, saved_digest, start, &times, error))
            return false;
    }
    report_add(bench->report, row_at_most(figure_of("rollback", "ms", &times), 1,
                                          bench->baselines[BASELINE_RESTORE]));
    return true;
}

static bool sample_pauses(Bench *bench, Samples *pauses, Samples *resumes, GError **error)
{
    g_auto(Writer) writer = {bench};
    while (pauses->count < SAMPLES) {
        if (!rewrite(&writer, WRITTEN_MIB, error))
            return false;
        double start = pace_now();
        g_autoptr(json_t) paused = post(&writer, "", "pause", json_object(), error);
        samples_add_since(pauses, start);
        if (!paused || !site_settle(bench->site, error))
            return false;

        start = pace_now();
        json_t *request = json_pack("{s:i}", "timeout", SANDBOX_TIMEOUT_S);
        g_autoptr(json_t) resumed = post(&writer, "/v2", "connect", request, error);
        if (!resumed || !e2b_read_sandbox(resumed, writer.sandbox, error) ||
            !await_return(bench, writer.sandbox, writer.digest, start, resumes, error))
            return false;
    }
    return true;
}

bool bench_pause(Bench *bench, GError **error)
{
    Samples pauses = {0}, resumes = {0};
    if (!sample_pauses(bench, &pauses, &resumes, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("pause", "ms", &pauses), 1. / 5,
                                          bench->baselines[BASELINE_SAVE]));
    return true;
}

bool bench_resume(Bench *bench, GError **error)
{
    Samples pauses = {0}, resumes = {0};
    if (!sample_pauses(bench, &pauses, &resumes, error))
        return false;
    report_add(bench->report, row_at_most(figure_of("resume", "ms", &resumes), 1. / 4,
                                          bench->baselines[BASELINE_RUNC]));
    return true;
}
