#include "node/layers.h"

#include <fcntl.h>

#include "base/error.h"
#include "node/capacity.h"
#include "node/capture.h"
#include "node/extents.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/sandbox.h"
#include "node/template.h"

#define MAX_LAYERS 4096

typedef struct {
    char name[NAME_SIZE];
    int64_t used_us;
} Layer;

static bool check_name(const char *name, GError **error)
{
    return (name_is_valid(name) && template_kind(name) == TEMPLATE_LAYER) ||
           fail(error, STATUS_INVALID, "\"%s\" names no layer", name);
}

static char *path_of(const char *name)
{
    return g_build_filename(LAYERS_DIR, name, NULL);
}

bool layers_save(const Execution *execution, const char *name, GError **error)
{
    LOCK_NAME(execution->sandbox);
    Sandbox builder;
    if (!check_name(name, error) || !capacity_check_disk(false, error) ||
        !sandbox_get_running(execution, &builder, error) || !guest_sync(builder.vm, error))
        return false;

    auto_fd int disk = registry_open_disk(&builder, error);
    g_autofree char *dir = path_of(name);
    Capture capture = {NULL, disk, disk, dir, {.machine = builder.record.vm.machine}};
    g_strlcpy(capture.record.info.id, name, NAME_SIZE);
    /* The version that the builder came from may go before the layer does. */
    template_find_ancestor(builder.record.vm.template, capture.record.template);

    G_GNUC_UNUSED g_autoptr(NameLock) lock = name_lock(dir);
    snapshot_remove(dir);
    return disk >= 0 && capture_disk(&capture, error);
}

Snapshot *layers_open(const char *name, GError **error)
{
    if (!check_name(name, error))
        return NULL;
    g_autofree char *dir = path_of(name);
    Snapshot *layer = snapshot_open(dir, SNAPSHOT_DISK_ONLY, NULL);
    if (layer)
        storage_touch(dir);
    else
        fail(error, STATUS_NOT_FOUND, "the layer is not cached");
    return layer;
}

static int last_used_first(const void *a, const void *b)
{
    int64_t first = ((const Layer *)a)->used_us, second = ((const Layer *)b)->used_us;
    return (first < second) - (first > second);
}

static GArray *list_layers(void)
{
    GArray *layers = g_array_new(FALSE, FALSE, sizeof(Layer));
    g_auto(GStrv) names = storage_list(LAYERS_DIR, NULL);
    for (char **name = names; name && *name; name++) {
        g_autofree char *dir = path_of(*name);
        Layer layer = {.used_us = storage_touched_us(dir)};
        g_strlcpy(layer.name, *name, NAME_SIZE);
        g_array_append_val(layers, layer);
    }
    g_array_sort(layers, last_used_first);
    return layers;
}

/*
 * The layers of one build share most of their blocks, and are used together. So each is charged for
 * what it does not share with the one before it here, which adds up to no less than they take.
 */
void layers_evict(uint64_t budget)
{
    g_autoptr(GArray) layers = list_layers();
    auto_fd int previous = -1;
    uint64_t total = 0;
    for (unsigned i = 0; i < layers->len; i++) {
        g_autofree char *dir = path_of(g_array_index(layers, Layer, i).name);
        g_autofree char *path = g_build_filename(dir, SNAPSHOT_DISK, NULL);
        LOCK_NAME(dir);
        auto_fd int disk = total < budget && i < MAX_LAYERS && snapshot_exists(dir)
                               ? storage_open(path, O_RDONLY, NULL)
                               : -1;
        uint64_t size;
        if (disk >= 0 && extents_differing_size(disk, previous, &size, NULL) &&
            (total += size) <= budget) {
            fd_clear(&previous);
            previous = g_steal_fd(&disk);
        } else {
            snapshot_remove(dir);
        }
    }
}
