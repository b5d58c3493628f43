#include "cli/template/order.h"

#include <stdio.h>

#include "base/error.h"
#include "cli/files.h"
#include "cli/template/translate.h"

#define MAX_PASSWORD_SIZE (64 * KIB)

bool build_options_given(const BuildOptions *options)
{
    return options->dockerfile || options->target || options->arguments || options->image ||
           options->archive || options->template || options->login || options->start ||
           options->ready || options->tags || options->cpus || options->memory_mib ||
           options->disk_mib || options->no_cache || options->bare;
}

void build_options_clear(BuildOptions *options)
{
    char *texts[] = {options->dockerfile, options->target, options->image, options->archive,
                     options->template,   options->login,  options->start, options->ready};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_strfreev(options->arguments);
    g_strfreev(options->tags);
}

void order_clear(Order *order)
{
    json_decref(order->request);
    json_decref(order->recipe);
    g_clear_pointer(&order->packs, g_ptr_array_unref);
}

/* Does nothing for NULL. */
static bool set_text(json_t *object, const char *key, const char *text, GError **error)
{
    return !text || json_object_set_new(object, key, json_string(text)) == 0 ||
           fail(error, STATUS_INVALID, "the value for %s is not UTF-8 text", key);
}

static bool make_request(json_t *request, const char *name, const BuildOptions *options,
                         GError **error)
{
    const char *keys[] = {"cpuCount", "memoryMB", "diskSizeMB"};
    int sizes[] = {options->cpus, options->memory_mib, options->disk_mib};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (sizes[i])
            json_object_set_new(request, keys[i], json_integer(sizes[i]));
    json_t *tags = json_array();
    json_object_set_new(request, "tags", tags);
    for (char **tag = options->tags; tag && *tag; tag++)
        if (json_array_append_new(tags, json_string(*tag)) < 0)
            return fail(error, STATUS_INVALID, "a tag is not UTF-8 text");
    return set_text(request, "name", name, error);
}

/* As with Docker, a bare name takes its value from the environment, if it is there. */
static char **read_arguments(char **given, GError **error)
{
    g_auto(GStrv) arguments = g_new0(char *, 1);
    for (; given && *given; given++) {
        g_autofree char *name = g_strndup(*given, strcspn(*given, "="));
        const char *value = strchr(*given, '=') ? strchr(*given, '=') + 1 : g_getenv(name);
        if (!*name || !g_utf8_validate(name, -1, NULL) ||
            (value && !g_utf8_validate(value, -1, NULL))) {
            fail(error, STATUS_INVALID, "--build-arg takes NAME=value, in UTF-8");
            return NULL;
        }
        if (value)
            arguments = g_environ_setenv(arguments, name, value, TRUE);
    }
    return g_steal_pointer(&arguments);
}

static Context *open_context(const char *folder, const char *dockerfile, GError **error)
{
    g_autofree char *own = g_strconcat(dockerfile, ".dockerignore", NULL);
    g_autofree char *shared = g_build_filename(folder, ".dockerignore", NULL);
    return context_open(folder,
                        file_exists(own)      ? own
                        : file_exists(shared) ? shared
                                              : NULL,
                        error);
}

static bool read_dockerfile(Order *order, const char *folder, const BuildOptions *options,
                            GError **error)
{
    g_autofree char *path = options->dockerfile ? g_strdup(options->dockerfile)
                                                : g_build_filename(folder, "Dockerfile", NULL);
    g_autofree char *contents = NULL;
    size_t size;
    g_auto(GStrv) arguments = read_arguments(options->arguments, error);
    if (!arguments || !g_file_get_contents(path, &contents, &size, error))
        return false;
    g_autoptr(Context) context = open_context(folder, path, error);
    if (!context)
        return false;
    g_autoptr(Dockerfile) file = dockerfile_parse(BYTES(contents, size), error);
    TranslateOptions translation = {context, arguments, options->target};
    return (file && translate_dockerfile(file, &translation, order->recipe, order->packs, error)) ||
           fail_context(error, "%s", path);
}

/* The folder of an OCI layout is sent as a tar. */
static bool add_archive(Order *order, const char *path, GError **error)
{
    Pack *pack = pack_new();
    g_ptr_array_add(order->packs, pack);
    pack->is_tar = !g_file_test(path, G_FILE_TEST_IS_DIR);
    if (pack->is_tar) {
        context_files_add(pack->files, &(ContextFile){(char *)path, ""});
    } else {
        g_autofree char *index = g_build_filename(path, "index.json", NULL);
        if (!file_exists(index))
            return fail(error, STATUS_INVALID, "%s is no OCI layout: it has no index.json", path);
        g_autoptr(Context) layout = context_open(path, NULL, error);
        if (!layout || !context_select(layout, ".", pack->files, error))
            return false;
    }
    return pack_survey(pack, error) && set_text(order->recipe, "fromArchive", pack->hash, error);
}

static bool add_login(json_t *recipe, const char *user, GError **error)
{
    g_autofree char *password = g_malloc0(MAX_PASSWORD_SIZE);
    size_t size = fread(password, 1, MAX_PASSWORD_SIZE - 1, stdin);
    while (size > 0 && strchr("\r\n", password[size - 1]))
        password[--size] = '\0';
    if (size == 0)
        return fail(error, STATUS_INVALID, "--login needs the password on standard input");
    json_t *login = json_pack("{s:s}", "type", "registry");
    json_object_set_new(recipe, "fromImageRegistry", login);
    return set_text(login, "username", user, error) && set_text(login, "password", password, error);
}

bool order_make(Order *order, const char *name, const char *folder, const BuildOptions *options,
                GError **error)
{
    json_t *recipe = json_pack("{s:b, s:b}", "force", options->no_cache, "bare", options->bare);
    *order =
        (Order){json_object(), recipe, g_ptr_array_new_with_free_func((GDestroyNotify)pack_free)};
    bool has_origin = options->image || options->archive || options->template;
    bool has_dockerfile = folder || options->dockerfile;
    if (!has_origin && !has_dockerfile)
        return fail(error, STATUS_INVALID,
                    "name a folder with a Dockerfile, or give --image, --archive or --template");
    if (options->template && (options->image || options->archive))
        return fail(error, STATUS_INVALID, "--template goes with neither --image nor --archive");
    if (!has_dockerfile && (options->target || options->arguments))
        return fail(error, STATUS_INVALID, "--target and --build-arg need a Dockerfile");

    if (has_dockerfile && !read_dockerfile(order, folder ? folder : ".", options, error))
        return false;
    if (has_origin)
        json_object_del(recipe, "fromImage");
    /* The Dockerfile's health check is of its own command. */
    if (options->start) {
        json_object_del(recipe, "readyCmd");
        json_object_del(recipe, "afterEntrypoint");
    }
    return make_request(order->request, name, options, error) &&
           set_text(recipe, "fromImage", options->image, error) &&
           set_text(recipe, "fromTemplate", options->template, error) &&
           set_text(recipe, "startCmd", options->start, error) &&
           set_text(recipe, "readyCmd", options->ready, error) &&
           (!options->archive || add_archive(order, options->archive, error)) &&
           (!options->login || add_login(recipe, options->login, error));
}
