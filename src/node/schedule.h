/*
 * What the node does by itself: it takes and thins rolling snapshots, notices idle sandboxes, and
 * makes room when it runs short. Pausing and suspending it only asks the control plane for.
 */
#pragma once

void schedule_start(void);
