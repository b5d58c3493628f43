#include "cli/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "cli/files.h"
#include "cli/say.h"
#include "cli/tool.h"

#define HASH_DIGITS 16
#define STAMP_FILE "stamp"

#define DEFAULT_MIRROR "http://deb.debian.org/debian"
#define SUITE "trixie"
#define SOURCE_FORMAT "deb [signed-by=" DEBIAN_KEYRING "] %s%s " SUITE "%s main"

typedef struct {
    CacheBuilder builder;
    const void *data;
    const char *log;
} Job;

char *cache_name(const char *prefix, const char *const *inputs)
{
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_SHA256);
    for (; *inputs; inputs++)
        g_checksum_update(sum, (const guchar *)*inputs, (gssize)strlen(*inputs) + 1);
    return g_strdup_printf("%s-%.*s", prefix, HASH_DIGITS, g_checksum_get_string(sum));
}

char *cache_path(const char *name, const char *file)
{
    return g_build_filename(CACHE_DIR, name, file, NULL);
}

int cache_lock(const char *name, GError **error)
{
    if (!folder_ensure(CACHE_DIR, ROOT_USER, 0755, error))
        return -1;
    g_autofree char *path = g_strdup_printf(CACHE_DIR "/%s.lock", name);
    auto_fd int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0) {
        fail_errno(error, "cannot open %s", path);
        return -1;
    }
    return file_lock(fd, "another space command that is using the cache", error) ? g_steal_fd(&fd)
                                                                                 : -1;
}

static bool run_job(const char *path, const void *data, GError **error)
{
    const Job *job = data;
    return job->builder(&(CacheBuild){path, job->log}, job->data, error);
}

bool cache_ensure(const char *name, const char *title, CacheBuilder builder, const void *data,
                  GError **error)
{
    g_autofree char *path = cache_path(name, NULL);
    auto_fd int lock = cache_lock(name, error);
    if (lock < 0)
        return false;
    if (file_exists(path))
        return true;

    g_autofree char *log = g_strconcat(path, ".log", NULL);
    unlink(log);
    say("Building %s (log: %s)", title, log);
    g_autoptr(GTimer) timer = g_timer_new();
    if (!tree_ensure(path, 0700, run_job, &(Job){builder, data, log}, error))
        return fail_context(error, "cannot build %s", title);
    say("  done in %.0f s", g_timer_elapsed(timer, NULL));
    return true;
}

bool cache_write_stamp(const CacheBuild *build, const char *stamp, GError **error)
{
    g_autofree char *path = g_build_filename(build->folder, STAMP_FILE, NULL);
    return g_file_set_contents(path, stamp, -1, error);
}

char *cache_read_stamp(const char *name, GError **error)
{
    g_autofree char *path = cache_path(name, STAMP_FILE);
    char *stamp;
    return g_file_get_contents(path, &stamp, NULL, error) ? stamp : NULL;
}

bool cache_bootstrap(const CacheBuild *build, const char *variant, const char *packages,
                     const char *folder, GError **error)
{
    const char *chosen = g_getenv(MIRROR_VARIABLE);
    g_autofree char *mirror = g_strdup(chosen && *chosen ? chosen : DEFAULT_MIRROR);
    if (!g_uri_is_valid(mirror, G_URI_FLAGS_NONE, NULL) || strpbrk(mirror, " \t\n"))
        return fail(error, STATUS_INVALID,
                    MIRROR_VARIABLE " must be a URL such as " DEFAULT_MIRROR);
    if (g_str_has_suffix(mirror, "/"))
        mirror[strlen(mirror) - 1] = '\0';

    g_autofree char *release = g_strdup_printf(SOURCE_FORMAT, mirror, "", "");
    g_autofree char *updates = g_strdup_printf(SOURCE_FORMAT, mirror, "", "-updates");
    g_autofree char *security = g_strdup_printf(SOURCE_FORMAT, mirror, "-security", "-security");
    g_autofree char *include = g_strdelimit(g_strchomp(g_strdup(packages)), "\n", ',');
    return tool_run(ARGUMENTS("mmdebstrap", "--verbose", "--mode=root", "--format=directory",
                              "--architectures=amd64", "--variant", variant, "--include", include,
                              SUITE, folder, release, updates, security),
                    build->folder, build->log, error);
}
