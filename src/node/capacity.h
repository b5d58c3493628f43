/* How much this node has promised to running sandboxes, and whether it can promise more. */
#pragma once

#include "wire/node.h"

/* From any thread. Fails with STATUS_EXHAUSTED, naming the limit. */
bool capacity_reserve(Resources resources, GError **error);
/* For a sandbox that already runs. */
void capacity_charge(Resources resources);
void capacity_release(Resources resources);

void capacity_describe(NodeInfo *info);
