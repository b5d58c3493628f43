/* Keeps the node's caches within bounds: its copies of templates, and the layers of builds. */
#pragma once

void eviction_start(void);
