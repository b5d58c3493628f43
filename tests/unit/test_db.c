#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "control/db.h"
#include "scratch.h"

#define FIRST "CREATE TABLE a (n BIGINT PRIMARY KEY); INSERT INTO a VALUES (1)"
#define SECOND "CREATE TABLE b (n BIGINT); INSERT INTO a VALUES (2)"

static const char *const one[] = {FIRST, NULL};
static const char *const two[] = {FIRST, SECOND, NULL};

static bool read_number(const DbValue *row, void *number)
{
    *(int64_t *)number = row[0].number;
    return false;
}

/* A process opens one database for life. This one ends without closing it, as if killed. */
static void assert_run(const char *const *migrations, Status status, void (*work)(void),
                       int64_t expected_sum)
{
    g_autofree char *path = scratch_path("space.db");
    pid_t child = fork();
    if (child == 0) {
        g_autoptr(GError) error = NULL;
        int64_t sum = 0;
        if (db_open(path, migrations, &error)) {
            if (work)
                work();
            db_read((DbStatement){"SELECT sum(n) FROM a"}, read_number, &sum, &error);
        }
        g_assert_cmpint(error_status(error), ==, status);
        g_assert_cmpint(sum, ==, expected_sum);
        _exit(0);
    }
    int result;
    g_assert_no_errno(waitpid(child, &result, 0));
    g_assert_cmpint(result, ==, 0);
}

static void test_each_migration_runs_once(void)
{
    assert_run(one, STATUS_OK, NULL, 1);
    assert_run(two, STATUS_OK, NULL, 3);
    assert_run(two, STATUS_OK, NULL, 3);
}

static void test_later_version(void)
{
    assert_run(two, STATUS_OK, NULL, 3);
    assert_run(one, STATUS_UNSUPPORTED, NULL, 0);
    assert_run(two, STATUS_OK, NULL, 3);
}

static void test_failed_migration(void)
{
    static const char *const failing[] = {FIRST, SECOND "; INSERT INTO a VALUES (1)", NULL};
    assert_run(failing, STATUS_INTERNAL, NULL, 0);
    assert_run(one, STATUS_OK, NULL, 1);
    assert_run(two, STATUS_OK, NULL, 3);
}

static Status replace_and_add(int64_t old, int64_t added)
{
    g_autoptr(GError) error = NULL;
    const DbStatement statements[] = {
        DB_STATEMENT("UPDATE a SET n = 10 WHERE n = ?1", DB_NUMBER_OF(old)),
        DB_STATEMENT("INSERT INTO a VALUES (?1)", DB_NUMBER_OF(added)),
    };
    db_write(statements, G_N_ELEMENTS(statements), true, &error);
    return error_status(error);
}

static void write_thrice(void)
{
    g_assert_cmpint(replace_and_add(2, 1000), ==, STATUS_CONFLICT);
    g_assert_cmpint(replace_and_add(1, 10), ==, STATUS_INTERNAL);
    g_assert_cmpint(replace_and_add(1, 100), ==, STATUS_OK);
}

static void test_writes_are_whole_and_outlive_the_process(void)
{
    assert_run(one, STATUS_OK, write_thrice, 110);
    assert_run(one, STATUS_OK, NULL, 110);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/db/migrations/once", test_each_migration_runs_once);
    g_test_add_func("/db/migrations/later-version", test_later_version);
    g_test_add_func("/db/migrations/failure", test_failed_migration);
    g_test_add_func("/db/writes", test_writes_are_whole_and_outlive_the_process);
    return scratch_run_tests();
}
