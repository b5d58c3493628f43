#include "control/scheduler.h"

#include "base/error.h"
#include "control/nodes.h"

typedef struct {
    const Resources *resources;
    Placement *best;
    uint64_t best_score;
} Search;

/* A warm VM is worth more than any amount of room; among equals, the emptiest wins. */
static uint64_t score(const NodeInfo *info, const NodeTemplate *base, const Resources *resources)
{
    bool instant =
        !resources && info->pool_ready > 0 && info->free_memory_mib >= base->resources.memory_mib;
    return (uint64_t)instant << 48 | (info->free_memory_mib + 1);
}

static void consider(const NodeView *node, void *data)
{
    Search *search = data;
    for (unsigned i = 0; node->ready && i < node->templates->len; i++) {
        const NodeTemplate *base = &g_array_index(node->templates, NodeTemplate, i);
        if (!g_str_equal(base->name, BASE_TEMPLATE) ||
            score(&node->info, base, search->resources) <= search->best_score)
            continue;
        search->best_score = score(&node->info, base, search->resources);
        search->best->base = *base;
        g_strlcpy(search->best->node, node->id, NAME_SIZE);
        g_strlcpy(search->best->substrate, node->info.substrate, NAME_SIZE);
    }
}

bool scheduler_place(const Resources *resources, Placement *placement, GError **error)
{
    if (!nodes_wait(NULL, error))
        return false;
    Search search = {resources, placement};
    nodes_each(consider, &search);
    return search.best_score > 0 || fail(error, STATUS_DISCONNECTED, "no node is ready");
}

void scheduler_assign(const Placement *placement, Execution *execution)
{
    g_strlcpy(execution->node, placement->node, NAME_SIZE);
    g_strlcpy(execution->substrate, placement->substrate, NAME_SIZE);
}
