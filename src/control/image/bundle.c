/* An image in one archive: an OCI layout, or what `docker save` writes. */
#include <sys/stat.h>

#include "base/error.h"
#include "control/image/origin.h"
#include "control/image/tar.h"

#define MAX_FILES 20000
#define MAX_NAME_LENGTH 512

#define DOCKER_MANIFEST "manifest.json"
#define OCI_INDEX "index.json"
#define OCI_NAME "org.opencontainers.image.ref.name"

typedef struct {
    Origin origin;
    Decompressor *decompressor;
    GHashTable *files; /* from a path to its Slice */
    GHashTable *links; /* from a path to another: `docker save` links a layer that occurs twice */
} Bundle;

static void bundle_free(Origin *origin)
{
    Bundle *bundle = (Bundle *)origin;
    json_decref(origin->top);
    decompressor_free(bundle->decompressor);
    g_hash_table_unref(bundle->files);
    g_hash_table_unref(bundle->links);
    g_free(bundle);
}

static bool note_entry(Bundle *bundle, const Tar *tar, struct archive_entry *entry, GError **error)
{
    g_autofree char *path = tar_clean_path(archive_entry_pathname(entry), error);
    if (!path)
        return false;
    const char *symbolic = archive_entry_symlink(entry);
    g_autofree char *target = symbolic ? g_strconcat(path, "/../", symbolic, NULL)
                                       : g_strdup(archive_entry_hardlink(entry));
    if (strlen(target ? target : path) > MAX_NAME_LENGTH || strlen(path) > MAX_NAME_LENGTH)
        return true;

    Slice slice = {decompressor_source(bundle->decompressor), tar_position(tar),
                   (uint64_t)archive_entry_size(entry)};
    if (target)
        g_hash_table_insert(bundle->links, g_steal_pointer(&path), tar_clean_path(target, NULL));
    else if (S_ISREG(archive_entry_mode(entry)))
        g_hash_table_insert(bundle->files, g_steal_pointer(&path), g_memdup2(&slice, sizeof slice));
    return true;
}

static bool list_files(Bundle *bundle, GError **error)
{
    g_autoptr(Tar) tar = tar_open(decompressor_source(bundle->decompressor), true, error);
    struct archive_entry *entry;
    for (unsigned count = 0; tar && tar_next(tar, &entry, error); count++) {
        if (!entry)
            return true;
        if (count == MAX_FILES)
            return fail(error, STATUS_TOO_LARGE, "it has more than %d files, so it is no image",
                        MAX_FILES);
        if (!note_entry(bundle, tar, entry, error))
            return false;
    }
    return false;
}

static bool open_file(const Bundle *bundle, const char *name, Source *source, GError **error)
{
    g_autofree char *path = tar_clean_path(name, error);
    if (!path)
        return false;
    const char *target = g_hash_table_lookup(bundle->links, path);
    Slice *slice = g_hash_table_lookup(bundle->files, target ? target : path);
    if (!slice)
        return fail(error, STATUS_INVALID, "the archive has no file %s", name);
    *source = source_of_slice(slice);
    return true;
}

static bool open_part(Origin *origin, const Descriptor *part, Source *source, GError **error)
{
    g_autofree char *path = part->digest
                                ? g_strdelimit(g_strconcat("blobs/", part->digest, NULL), ":", '/')
                                : g_strdup(part->file);
    return open_file((Bundle *)origin, path, source, error);
}

static json_t *read_file(const Bundle *bundle, const char *name, GError **error)
{
    Source source;
    json_t *value = open_file(bundle, name, &source, error)
                        ? origin_read_json(source, NULL, NULL, error)
                        : NULL;
    if (!value)
        fail_context(error, "%s", name);
    return value;
}

/* "app", "app:latest" and "latest" all pick "app:latest". */
static bool is_named(const char *name, const char *tag)
{
    g_autofree char *latest = g_strconcat(tag, ":latest", NULL);
    const char *colon = strrchr(name, ':');
    return g_str_equal(name, tag) || g_str_equal(name, latest) ||
           (colon && g_str_equal(colon + 1, tag));
}

/* An entry of either list, as an array of its names. */
static json_t *names_of(const json_t *image)
{
    json_t *name = json_object_get(json_object_get(image, "annotations"), OCI_NAME);
    return name ? json_pack("[O]", name) : json_incref(json_object_get(image, "RepoTags"));
}

/* Several entries of one name, or of none, are the platforms of one image. */
static json_t *choose(const json_t *images, const char *tag, GError **error)
{
    g_autoptr(json_t) chosen = json_array();
    g_autoptr(GString) present = g_string_new(NULL);
    g_autoptr(json_t) first_names = NULL;
    bool several = false;
    for (size_t i = 0; i < json_array_size(images); i++) {
        json_t *image = json_array_get(images, i);
        g_autoptr(json_t) names = names_of(image);
        bool wanted = !tag;
        for (size_t j = 0; j < json_array_size(names); j++) {
            const char *name = json_string_value(json_array_get(names, j));
            wanted |= name && tag && is_named(name, tag);
            if (name && present->len < KIB)
                g_string_append_printf(present, " %.200s", name);
        }
        if (!wanted)
            continue;
        json_array_append(chosen, image);
        first_names = first_names ? first_names : json_incref(names);
        several |= names && !json_equal(names, first_names);
    }

    if (several)
        fail(error, STATUS_INVALID, "it holds several images, so name one of:%s", present->str);
    else if (json_array_size(chosen) > 0)
        return g_steal_pointer(&chosen);
    else if (tag && present->len > 0)
        fail(error, STATUS_NOT_FOUND, "it holds no image \"%s\", only:%s", tag, present->str);
    else
        fail(error, STATUS_NOT_FOUND, "it holds no %s", tag ? "image with a name" : "image");
    return NULL;
}

static json_t *read_docker_manifest(const Bundle *bundle, const char *tag, GError **error)
{
    g_autoptr(json_t) images = read_file(bundle, DOCKER_MANIFEST, error);
    g_autoptr(json_t) chosen = images ? choose(images, tag, error) : NULL;
    if (!chosen)
        return NULL;
    const json_t *image = json_array_get(chosen, 0);
    const json_t *files = json_object_get(image, "Layers");
    json_t *layers = json_array();
    for (size_t i = 0; i < json_array_size(files); i++)
        json_array_append_new(layers, json_pack("{sO}", "file", json_array_get(files, i)));
    return json_pack("{s{sO?}so}", "config", "file", json_object_get(image, "Config"), "layers",
                     layers);
}

static json_t *read_oci_index(const Bundle *bundle, const char *tag, GError **error)
{
    g_autoptr(json_t) index = read_file(bundle, OCI_INDEX, error);
    json_t *chosen = index ? choose(json_object_get(index, "manifests"), tag, error) : NULL;
    return chosen ? json_pack("{so}", "manifests", chosen) : NULL;
}

/* Newer Dockers write both forms, and their index may name platforms that they left out. */
static json_t *read_top(const Bundle *bundle, const char *tag, GError **error)
{
    if (g_hash_table_contains(bundle->files, DOCKER_MANIFEST))
        return read_docker_manifest(bundle, tag, error);
    if (g_hash_table_contains(bundle->files, OCI_INDEX))
        return read_oci_index(bundle, tag, error);
    fail(error, STATUS_INVALID,
         "it has neither the " OCI_INDEX " of an OCI layout nor the " DOCKER_MANIFEST
         " of `docker save`");
    return NULL;
}

Origin *bundle_open(Source archive, const char *tag, GError **error)
{
    Bundle *bundle = g_new(Bundle, 1);
    *bundle = (Bundle){{NULL, open_part, bundle_free},
                       decompressor_new(archive),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                       g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
    if (list_files(bundle, error) &&
        (bundle->origin.top = read_top(bundle, tag && *tag ? tag : NULL, error)))
        return &bundle->origin;
    bundle_free(&bundle->origin);
    return NULL;
}
