/* Files for tests. G_TEST_OPTION_ISOLATE_DIRS would do, but for the memory that it leaks. */
#pragma once

#include <glib.h>
#include <unistd.h>

/* A name in the scratch folder that only the present test uses. */
static inline char *scratch_path(const char *name)
{
    return g_strdelimit(g_strconcat(g_test_get_path(), "/", name, NULL), "/", '_');
}

static inline void scratch_write(const char *path, const char *contents, size_t size)
{
    g_assert_true(g_file_set_contents(path, contents, (gssize)size, NULL));
}

/* g_test_run(), in a folder that lasts as long. */
static inline int scratch_run_tests(void)
{
    g_autofree char *folder = g_dir_make_tmp("space-test-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
    int status = g_test_run();
    g_autoptr(GDir) listing = g_dir_open(".", 0, NULL);
    for (const char *name; (name = g_dir_read_name(listing));)
        g_assert_no_errno(unlink(name));
    g_assert_no_errno(rmdir(folder));
    return status;
}
