/* The part of store.h about the snapshots that users ask for. */
#pragma once

/* For store_open(). */
void store_snapshots_init(void);
