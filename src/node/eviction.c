#include "node/eviction.h"

#include "node/capacity.h"
#include "node/layers.h"
#include "node/node.h"
#include "node/versions.h"

#define TICK_SECONDS 5
/* The pause after a round is at least this many times as long as that took. */
#define REST_FACTOR 10
/* How long an unused template stays when the disk is short. */
#define GRACE_SECONDS 60

static void *run(void *unused)
{
    for (int64_t measured_us = -1;;) {
        int64_t start_us = g_get_monotonic_time();
        bool pressed = capacity_disk_is_short();
        unsigned keep = node.config->template_keep_seconds;

        /* Layers take long to measure, and grow only when one is added. */
        int64_t changed_us = storage_touched_us(LAYERS_DIR);
        if (pressed || changed_us != measured_us)
            layers_evict(pressed ? 0 : (uint64_t)node.config->layer_cache_mib * MIB);
        measured_us = changed_us;

        versions_evict((pressed ? MIN(keep, GRACE_SECONDS) : keep) * G_TIME_SPAN_SECOND);
        int64_t rest_us = REST_FACTOR * (g_get_monotonic_time() - start_us);
        g_usleep((gulong)MAX(rest_us, MIN(keep, TICK_SECONDS) * G_TIME_SPAN_SECOND));
    }
    return NULL;
}

void eviction_start(void)
{
    g_thread_unref(g_thread_new("eviction", run, NULL));
}
