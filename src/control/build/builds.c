#include "control/build/builds.h"

#include "base/error.h"
#include "control/table.h"

#define WAITING_MS (G_TIME_SPAN_DAY / 1000)
#define KEPT_FOR_A_TEMPLATE 100
#define MAX_RUNNING_FOR_A_TENANT 32

const char *const build_state_names[] = {"waiting", "building", "ready", "error", NULL};

static const Column columns[] = {
    COLUMN(Build, "id", id),
    COLUMN(Build, "tenant", tenant),
    COLUMN(Build, "template", template),
    {"state", FIELD(Build, state), build_state_names},
    COLUMN(Build, "tags", tags),
    COLUMN(Build, "cpus", resources.cpus),
    COLUMN(Build, "memory_mib", resources.memory_mib),
    COLUMN(Build, "disk_mib", resources.disk_mib),
    COLUMN(Build, "free_disk_mib", free_disk_mib),
    COLUMN(Build, "created_ms", created_ms),
    COLUMN(Build, "due_ms", due_ms),
    COLUMN(Build, "step", step),
    COLUMN(Build, "reason", reason),
};

static Table builds = {"builds", columns, G_N_ELEMENTS(columns)};

__attribute__((constructor)) static void prepare_table(void)
{
    table_init(&builds);
}

void build_free(Build *build)
{
    g_string_chunk_free(build->strings);
    g_free(build);
}

static bool read_build(const DbValue *row, void *result)
{
    Build *build = *(Build **)result = g_new0(Build, 1);
    build->strings = g_string_chunk_new(STRING_CHUNK_SIZE);
    table_read(&builds, row, build, build->strings);
    return false;
}

static Build *select_one(DbStatement where, GError **error)
{
    Build *build = NULL;
    if (table_select(&builds, where, read_build, &build, error) && !build)
        fail(error, STATUS_NOT_FOUND, "there is no such build");
    return build;
}

Build *builds_get(const char *tenant, const char *id, GError **error)
{
    return select_one(DB_STATEMENT("id = ?1 AND tenant = ?2", DB_TEXT_OF(id), DB_TEXT_OF(tenant)),
                      error);
}

Build *builds_get_latest(const char *template, GError **error)
{
    return select_one(
        DB_STATEMENT("template = ?1 ORDER BY created_ms DESC LIMIT 1", DB_TEXT_OF(template)),
        error);
}

Build *builds_get_latest_failure(const char *template, GError **error)
{
    return select_one(
        DB_STATEMENT("template = ?1 AND state = 'error' ORDER BY created_ms DESC LIMIT 1",
                     DB_TEXT_OF(template)),
        error);
}

Build *builds_add(const Build *wish, GError **error)
{
    g_autofree char *id = g_uuid_string_random();
    Build build = *wish;
    g_strlcpy(build.id, id, sizeof build.id);
    build.state = BUILD_WAITING;
    build.created_ms = now_ms();
    build.due_ms = build.created_ms + WAITING_MS;
    build.step = build.reason = "";

    DbValue values[G_N_ELEMENTS(columns)];
    table_values(&builds, &build, values);
    DbStatement statements[] = {
        {builds.insert, values, G_N_ELEMENTS(values)},
        DB_STATEMENT("DELETE FROM builds WHERE template = ?1 AND state <> 'building' AND id NOT IN"
                     " (SELECT id FROM builds WHERE template = ?1"
                     "  ORDER BY created_ms DESC LIMIT ?2)",
                     DB_TEXT_OF(build.template), DB_NUMBER_OF(KEPT_FOR_A_TEMPLATE)),
    };
    return db_write(statements, G_N_ELEMENTS(statements), false, error)
               ? builds_get(build.tenant, id, error)
               : NULL;
}

static bool change(DbStatement statement, const char *conflict, GError **error)
{
    g_autoptr(GError) problem = NULL;
    return db_write(&statement, 1, true, &problem) ||
           fail(error, error_status(problem), "%s",
                error_status(problem) == STATUS_CONFLICT ? conflict : problem->message);
}

bool builds_begin(const char *id, GError **error)
{
    char crowded[NAME_SIZE];
    if (!table_select_name(DB_STATEMENT("SELECT tenant FROM builds WHERE state = 'building' AND"
                                        " tenant = (SELECT tenant FROM builds WHERE id = ?1)"
                                        " GROUP BY tenant HAVING COUNT(*) >= ?2",
                                        DB_TEXT_OF(id), DB_NUMBER_OF(MAX_RUNNING_FOR_A_TENANT)),
                           crowded, error))
        return false;
    if (*crowded)
        return fail(error, STATUS_EXHAUSTED, "%d of your builds are under way already",
                    MAX_RUNNING_FOR_A_TENANT);
    return change(DB_STATEMENT("UPDATE builds SET state = 'building', due_ms = ?2"
                               " WHERE id = ?1 AND state = 'waiting'",
                               DB_TEXT_OF(id), DB_NUMBER_OF(now_ms() + BUILD_LEASE_MS)),
                  "the build has been started or cancelled already", error);
}

bool builds_renew(const char *id, GError **error)
{
    return change(DB_STATEMENT("UPDATE builds SET due_ms = ?2 WHERE id = ?1 AND state = 'building'",
                               DB_TEXT_OF(id), DB_NUMBER_OF(now_ms() + BUILD_LEASE_MS)),
                  "the build has ended", error);
}

#define FAIL_WHERE(condition) \
    "UPDATE builds SET state = 'error', step = ?1, reason = ?2, due_ms = ?3 WHERE " condition

bool builds_fail(const char *id, const char *step, const char *reason, GError **error)
{
    return change(DB_STATEMENT(FAIL_WHERE("id = ?4 AND state IN ('waiting', 'building')"),
                               DB_TEXT_OF(step), DB_TEXT_OF(reason),
                               DB_NUMBER_OF(now_ms() + BUILD_KEPT_MS), DB_TEXT_OF(id)),
                  "the build has ended already", error);
}

bool builds_sweep(GError **error)
{
    static const char reason[] = "the control plane stopped during the build; "
                                 "build again, and its finished steps come from the cache";
    DbValue now = DB_NUMBER_OF(now_ms());
    DbStatement statements[] = {
        DB_STATEMENT(FAIL_WHERE("due_ms < ?4 AND state = 'building'"), DB_TEXT_OF(""),
                     DB_TEXT_OF(reason), DB_NUMBER_OF(now.number + BUILD_KEPT_MS), now),
        DB_STATEMENT("DELETE FROM builds WHERE due_ms < ?1", now),
    };
    char any[NAME_SIZE];
    return table_select_name(DB_STATEMENT("SELECT id FROM builds WHERE due_ms < ?1", now), any,
                             error) &&
           (!*any || db_write(statements, G_N_ELEMENTS(statements), false, error));
}
