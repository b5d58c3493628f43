#include "control/scheduler.h"

#include "base/error.h"
#include "control/nodes.h"

typedef struct {
    const char *template;
    Placement *best;
    uint64_t best_score;
} Search;

/* A warm VM is worth more than any amount of room; among equals, the emptiest wins. */
static uint64_t score(const NodeInfo *info, Resources resources)
{
    bool instant = info->pool_ready > 0 && info->free_memory_mib >= resources.memory_mib;
    return (uint64_t)instant << 48 | (info->free_memory_mib + 1);
}

static void consider(const NodeView *node, void *data)
{
    Search *search = data;
    for (unsigned i = 0; node->ready && i < node->templates->len; i++) {
        const NodeTemplate *template = &g_array_index(node->templates, NodeTemplate, i);
        if (!g_str_equal(template->name, search->template) ||
            score(&node->info, template->resources) <= search->best_score)
            continue;
        search->best_score = score(&node->info, template->resources);
        search->best->resources = template->resources;
        g_strlcpy(search->best->node, node->id, NAME_SIZE);
        g_strlcpy(search->best->substrate, node->info.substrate, NAME_SIZE);
    }
}

bool scheduler_place(const char *template, Placement *placement, GError **error)
{
    if (!nodes_wait(NULL, error))
        return false;
    Search search = {template, placement};
    nodes_each(consider, &search);
    return search.best_score > 0 ||
           fail(error, STATUS_NOT_FOUND, "template '%.100s' not found", template);
}
