#include "node/thin.h"

#include "node/catalog.h"
#include "node/extents.h"
#include "node/retention.h"

/* What a snapshot alone holds: its layer, and the blocks that the next one no longer has. */
static uint64_t cost_of(const SnapshotInfo *info, int disk, int newer_disk)
{
    uint64_t blocks = 0;
    if (disk < 0)
        return 0;
    extents_differing_size(disk, newer_disk, &blocks, NULL);
    return info->memory_bytes + blocks;
}

bool thin_snapshots(const Sandbox *sandbox, GError **error)
{
    const SandboxRecord *record = &sandbox->record;
    g_autoptr(GArray) records = catalog_list(record->tenant, record->execution.sandbox, error);
    if (!records)
        return false;

    g_autofree Candidate *candidates = g_new0(Candidate, records->len);
    auto_fd int newer_disk = registry_open_disk(sandbox, NULL);
    for (unsigned i = 0; i < records->len; i++) {
        const SnapshotInfo *info = &g_array_index(records, SnapshotRecord, i).info;
        auto_fd int disk = catalog_open_disk(info->id);
        candidates[i] = (Candidate){
            info, info->reason < REASON_USER ? cost_of(info, disk, newer_disk) : 0,
            g_str_equal(info->id, record->latest) || g_str_equal(info->id, record->checkpoint)};
        if (disk >= 0) {
            fd_clear(&newer_disk);
            newer_disk = g_steal_fd(&disk);
        }
    }
    retention_choose(candidates, records->len, g_get_real_time(),
                     record->schedule.snapshot_budget_mib * MIB);
    for (unsigned i = 0; i < records->len; i++)
        if (candidates[i].drop && !catalog_remove(record->tenant, candidates[i].info->id, error))
            return false;
    return true;
}
