#include "control/sweeper.h"

#include "base/log.h"
#include "control/blob.h"
#include "control/build/builds.h"
#include "control/build/uploads.h"
#include "control/egress/audit.h"
#include "control/egress/custody.h"
#include "control/versions.h"
#include "control/volume/collector.h"

#define PERIOD_US (2 * G_TIME_SPAN_SECOND)
#define MAX_PAUSE_US (5 * G_TIME_SPAN_MINUTE)

/* One that fails is left out for longer and longer, and holds up no other. */
static struct {
    bool (*run)(GError **error);
    int64_t pause_us, next_us;
} sweeps[] = {
    {versions_sweep}, {volumes_sweep}, {blobs_sweep}, {builds_sweep},
    {uploads_sweep},  {custody_sweep}, {audit_sweep},
};

static void sweep(size_t i)
{
    g_autoptr(GError) error = NULL;
    if (sweeps[i].run(&error)) {
        sweeps[i].pause_us = 0;
        return;
    }
    log_warning("some expired data stays for now: %s", error->message);
    sweeps[i].pause_us = CLAMP(2 * sweeps[i].pause_us, PERIOD_US, MAX_PAUSE_US);
    sweeps[i].next_us = g_get_monotonic_time() + sweeps[i].pause_us;
}

static void *sweep_for_ever(void *unused)
{
    for (;;) {
        g_usleep(PERIOD_US);
        for (size_t i = 0; i < G_N_ELEMENTS(sweeps); i++)
            if (sweeps[i].next_us <= g_get_monotonic_time())
                sweep(i);
    }
    return NULL;
}

void sweeper_start(void)
{
    g_thread_unref(g_thread_new("sweeper", sweep_for_ever, NULL));
}
