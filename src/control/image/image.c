#include "control/image/image.h"

#include "base/error.h"
#include "control/image/digest.h"
#include "control/image/origin.h"
#include "control/image/tar.h"
#include "control/image/unpack.h"

#define MAX_INDEX_DEPTH 4
#define MAX_LAYERS 512

typedef struct {
    Descriptor packed;
    const char *plain_digest;
} Layer;

struct Image {
    Origin *origin;
    json_t *manifest, *settings; /* which the rest borrows from */
    char *digest;
    Buffer environment, entrypoint;
    ImageConfig config;
    GArray *layers;
};

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool parse_descriptor(const json_t *value, Descriptor *part, GError **error)
{
    *part = (Descriptor){json_string_value(json_object_get(value, "digest")),
                         json_string_value(json_object_get(value, "file")),
                         (uint64_t)MAX(0, json_integer_value(json_object_get(value, "size")))};
    if (part->digest)
        return digest_check_form(part->digest, error);
    return part->file || fail(error, STATUS_INVALID, "the manifest lists a part with no digest");
}

static json_t *read_part(Image *image, const json_t *descriptor, bool manifest, char **digest,
                         GError **error)
{
    Descriptor part;
    Source source;
    if (!parse_descriptor(descriptor, &part, error))
        return NULL;
    part.manifest = manifest;
    json_t *value = image->origin->open(image->origin, &part, &source, error)
                        ? origin_read_json(source, part.digest, digest, error)
                        : NULL;
    if (!value)
        fail_context(error, "its %s", manifest ? "manifest" : "configuration");
    return value;
}

/* `platform` is an index's, or the configuration. */
static bool can_run(const json_t *platform)
{
    return g_str_equal(text_of(platform, "os"), "linux") &&
           g_str_equal(text_of(platform, "architecture"), "amd64");
}

static const json_t *choose_platform(const json_t *manifests, GError **error)
{
    g_autoptr(GString) others = g_string_new(NULL);
    const json_t *best = NULL;
    const char *best_variant = NULL;
    for (size_t i = 0; i < json_array_size(manifests); i++) {
        const json_t *entry = json_array_get(manifests, i);
        const json_t *platform = json_object_get(entry, "platform");
        /* Of amd64's variants, "v2" and so on, the lowest asks least of the CPU. */
        const char *variant = platform ? text_of(platform, "variant") : "v1";
        if (platform && !can_run(platform) && others->len < KIB) {
            g_string_append_printf(others, " %.32s/%.32s", text_of(platform, "os"),
                                   text_of(platform, "architecture"));
        } else if ((!platform || can_run(platform)) &&
                   (!best || strcmp(variant, best_variant) < 0)) {
            best = entry;
            best_variant = variant;
        }
    }
    if (!best)
        fail(error, STATUS_UNSUPPORTED, "it is not for linux/amd64, only for:%s", others->str);
    return best;
}

static bool find_manifest(Image *image, GError **error)
{
    image->manifest = json_incref(image->origin->top);
    for (unsigned depth = 0; json_object_get(image->manifest, "manifests"); depth++) {
        if (depth == MAX_INDEX_DEPTH)
            return fail(error, STATUS_INVALID, "its indexes are nested more than %u deep", depth);
        g_autoptr(json_t) index = g_steal_pointer(&image->manifest);
        const json_t *entry = choose_platform(json_object_get(index, "manifests"), error);
        if (!entry || !(image->manifest = read_part(image, entry, true, NULL, error)))
            return false;
    }
    if (json_object_get(image->manifest, "fsLayers"))
        return fail(error, STATUS_UNSUPPORTED,
                    "its manifest has Docker's obsolete schema 1; push the image again");
    return true;
}

static TextList list_variables(const json_t *array, Buffer *list)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const char *text = json_string_value(json_array_get(array, i));
        if (text && *text != '=' && strchr(text, '='))
            text_list_add(list, text);
    }
    return text_list_of(list);
}

static TextList list_words(const json_t *array, Buffer *list)
{
    for (size_t i = 0; i < json_array_size(array); i++)
        if (json_is_string(json_array_get(array, i)))
            text_list_add(list, json_string_value(json_array_get(array, i)));
    return text_list_of(list);
}

static bool read_config(Image *image, GError **error)
{
    image->settings =
        read_part(image, json_object_get(image->manifest, "config"), false, &image->digest, error);
    if (!image->settings)
        return false;
    if (!json_object_get(image->settings, "rootfs"))
        return fail(error, STATUS_INVALID, "it is no container image: it describes no file system");
    if (!can_run(image->settings))
        return fail(error, STATUS_UNSUPPORTED, "it is for %.32s/%.32s, not linux/amd64",
                    text_of(image->settings, "os"), text_of(image->settings, "architecture"));

    const json_t *config = json_object_get(image->settings, "config");
    image->config = (ImageConfig){
        image->digest, list_variables(json_object_get(config, "Env"), &image->environment),
        text_of(config, "User"), text_of(config, "WorkingDir"),
        list_words(json_object_get(config, "Entrypoint"), &image->entrypoint)};
    return true;
}

/* The configuration has each layer's digest after decompression, so its own stands for them all. */
static bool list_layers(Image *image, GError **error)
{
    const json_t *layers = json_object_get(image->manifest, "layers");
    const json_t *digests = json_object_get(json_object_get(image->settings, "rootfs"), "diff_ids");
    size_t count = json_array_size(layers);
    if (count > MAX_LAYERS)
        return fail(error, STATUS_TOO_LARGE, "it has more than %d layers", MAX_LAYERS);
    if (count != json_array_size(digests))
        return fail(error, STATUS_INVALID, "its manifest has %zu layers, and its configuration %zu",
                    count, json_array_size(digests));

    for (size_t i = 0; i < count; i++) {
        const char *digest = json_string_value(json_array_get(digests, i));
        Layer layer = {.plain_digest = digest ? digest : ""};
        if (g_str_has_suffix(text_of(json_array_get(layers, i), "mediaType"), "+encrypted"))
            return fail(error, STATUS_UNSUPPORTED, "encrypted layers are not supported");
        if (!parse_descriptor(json_array_get(layers, i), &layer.packed, error) ||
            !digest_check_form(layer.plain_digest, error))
            return false;
        g_array_append_val(image->layers, layer);
    }
    return true;
}

static Image *image_open(Origin *origin, GError **error)
{
    if (!origin)
        return NULL;
    g_autoptr(Image) image = g_new(Image, 1);
    *image = (Image){origin, .layers = g_array_new(FALSE, FALSE, sizeof(Layer))};
    return find_manifest(image, error) && read_config(image, error) && list_layers(image, error)
               ? g_steal_pointer(&image)
               : NULL;
}

Image *image_open_registry(const char *reference, const RegistryLogin *login,
                           const atomic_bool *abandoned, GError **error)
{
    Image *image = image_open(registry_open(reference, login, abandoned, error), error);
    if (!image)
        fail_context(error, "cannot pull the image \"%.300s\"", reference);
    return image;
}

Image *image_open_archive(Source archive, const char *tag, GError **error)
{
    Image *image = image_open(bundle_open(archive, tag, error), error);
    if (!image)
        fail_context(error, "cannot read the image's archive");
    return image;
}

void image_free(Image *image)
{
    image->origin->free(image->origin);
    json_decref(image->manifest);
    json_decref(image->settings);
    g_free(image->digest);
    buffer_clear(&image->environment);
    buffer_clear(&image->entrypoint);
    g_array_unref(image->layers);
    g_free(image);
}

const ImageConfig *image_config(const Image *image)
{
    return &image->config;
}

static bool apply_layer(Image *image, const Layer *layer, const char *sandbox, GError **error)
{
    Source source;
    if (!image->origin->open(image->origin, &layer->packed, &source, error))
        return false;
    g_autoptr(Verifier) packed = digest_verifier_new(source, layer->packed.digest);
    g_autoptr(Decompressor) decompressor = decompressor_new(verifier_source(packed));
    g_autoptr(Verifier) plain =
        digest_verifier_new(decompressor_source(decompressor), layer->plain_digest);
    return unpack_layer(sandbox, verifier_source(plain), error) && verifier_finish(plain, error) &&
           verifier_finish(packed, error);
}

bool image_apply(Image *image, const char *sandbox, ImageProgress progress, void *data,
                 GError **error)
{
    for (unsigned i = 0; i < image->layers->len; i++) {
        const Layer *layer = &g_array_index(image->layers, Layer, i);
        g_autofree char *size = g_format_size_full(layer->packed.size, G_FORMAT_SIZE_IEC_UNITS);
        g_autofree char *line =
            g_strdup_printf("Unpacking layer %u of %u%s%s", i + 1, image->layers->len,
                            layer->packed.size ? ", " : "", layer->packed.size ? size : "");
        progress(line, data);
        if (!apply_layer(image, layer, sandbox, error))
            return fail_context(error, "layer %u of the image", i + 1);
    }
    return true;
}
