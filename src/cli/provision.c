#include "cli/provision.h"

#include <unistd.h>

#include "base/error.h"
#include "base/layout.h"
#include "cli/files.h"
#include "cli/image.h"
#include "cli/keys.h"
#include "cli/runtime.h"
#include "cli/slot.h"
#include "cli/volume.h"

#define GUEST_PROGRAM "space-guest"
#define BY_ROOT (-1)

static const char *const programs[] = {
    "space-nodemgr", "space-node", "space-control", "space-bridge", "space-gateway", GUEST_PROGRAM,
};

static const struct {
    const char *name;
    int user;
    mode_t mode;
} folders[] = {
    {PROGRAMS_DIR, BY_ROOT, 0755}, {RUNTIMES_DIR, BY_ROOT, 0755}, {CONTROL_DIR, USER_CONTROL, 0700},
    {NODE_DIR, USER_NODE, 0711},   {VOLUME_DIR, USER_NODE, 0700}, {OBJECTS_DIR, USER_NODE, 0700},
};

static char *built_program(const char *name)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *folder = g_path_get_dirname(self ? self : "");
    return g_build_filename(folder, name, NULL);
}

bool provision_check_programs(GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        g_autofree char *path = built_program(programs[i]);
        if (access(path, X_OK) < 0)
            return fail(error, STATUS_NOT_FOUND, "%s is missing; run `make`", path);
    }
    return true;
}

static bool ensure_folders(const Installation *installation, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++) {
        g_autofree char *path = installation_path(installation, folders[i].name);
        uid_t owner = folders[i].user == BY_ROOT
                          ? ROOT_USER
                          : layout_user(installation->slot, (unsigned)folders[i].user);
        if (!folder_ensure(path, owner, folders[i].mode, error))
            return false;
    }
    return true;
}

static bool ensure_config(const Installation *installation, GError **error)
{
    g_autofree char *path = installation_path(installation, CONFIG_FILE);
    if (!file_exists(path)) {
        g_autofree char *example = config_example();
        return file_replace(path, bytes_of_text(example), ROOT_USER, 0644, error);
    }
    /* The services could not follow a link out of the folder, or read a private file. */
    return file_copy(path, path, 0644, error);
}

static bool ensure_log(const Installation *installation, GError **error)
{
    g_autofree char *path = installation_path(installation, LOG_FILE);
    return file_exists(path) || file_replace(path, NO_BYTES, ROOT_USER, 0600, error);
}

static bool copy_programs(const Installation *installation, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(programs); i++) {
        g_autofree char *from = built_program(programs[i]);
        g_autofree char *to = g_build_filename(installation->dir, PROGRAMS_DIR, programs[i], NULL);
        if (!file_copy(from, to, 0755, error))
            return false;
    }
    return true;
}

static void replace_text(char **text, char *value)
{
    g_free(*text);
    *text = value;
}

bool provision(Installation *installation, const Config *config, const Address *address,
               const char *accelerator, GError **error)
{
    if (!runtime_prepare(error))
        return false;
    g_autofree char *image = image_prepare(config->disk_mib, error);
    if (!image || !slot_claim(installation, error) || !ensure_folders(installation, error) ||
        !ensure_config(installation, error) || !ensure_log(installation, error) ||
        !keys_ensure(installation, config, address, error) || !copy_programs(installation, error) ||
        !volume_ensure(installation, error))
        return false;

    g_autofree char *runtimes = installation_path(installation, RUNTIMES_DIR);
    g_autofree char *daemon = installation_path(installation, PROGRAMS_DIR "/" GUEST_PROGRAM);
    g_autofree char *log = installation_path(installation, LOG_FILE);
    if (!image_ensure_blank(installation->dir, log, error))
        return false;
    char *runtime = runtime_install(runtimes, daemon, log, error);
    if (!runtime)
        return false;

    replace_text(&installation->runtime, runtime);
    replace_text(&installation->image, g_steal_pointer(&image));
    replace_text(&installation->listen, address_format(address));
    replace_text(&installation->accelerator, g_strdup(accelerator));
    return installation_save(installation, error);
}
