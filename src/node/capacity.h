/* How much this node has promised to running sandboxes, and whether it can promise more. */
#pragma once

#include "wire/node.h"

/* From any thread. Fails with STATUS_EXHAUSTED, naming the limit. */
bool capacity_reserve(Resources resources, GError **error);
/* For a sandbox that already runs. */
void capacity_charge(Resources resources);
void capacity_release(Resources resources);

/* Whether it is within twice its reserve. */
bool capacity_memory_is_short(void);
bool capacity_disk_is_short(void);
/* Whether there is room for a snapshot. An `essential` one may use most of the reserve. */
bool capacity_check_disk(bool essential, GError **error);

void capacity_describe(NodeInfo *info);
