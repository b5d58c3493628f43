/* Files for tests that run with G_TEST_OPTION_ISOLATE_DIRS, which removes them. */
#pragma once

#include <glib.h>

static inline char *scratch_path(const char *name)
{
    g_assert_cmpint(g_mkdir_with_parents(g_get_user_data_dir(), 0700), ==, 0);
    return g_build_filename(g_get_user_data_dir(), name, NULL);
}

static inline void scratch_write(const char *path, const char *contents, size_t size)
{
    g_assert_true(g_file_set_contents(path, contents, (gssize)size, NULL));
}
