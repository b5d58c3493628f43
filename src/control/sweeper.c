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

static const struct Sweep {
    bool (*run)(GError **error);
} sweeps[] = {
    {versions_sweep}, {volumes_sweep}, {blobs_sweep}, {builds_sweep},
    {uploads_sweep},  {custody_sweep}, {audit_sweep},
};

/* One that fails pauses for longer and longer. */
static void *sweep_for_ever(void *data)
{
    const struct Sweep *sweep = data;
    for (gulong pause_us = PERIOD_US;;) {
        g_autoptr(GError) error = NULL;
        g_usleep(pause_us);
        pause_us = sweep->run(&error) ? PERIOD_US : MIN(2 * pause_us, MAX_PAUSE_US);
        if (error)
            log_warning("some expired data stays for now: %s", error->message);
    }
    return NULL;
}

/* Each has a thread, so that one that waits for a node or for storage holds up no other. */
void sweeper_start(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sweeps); i++)
        g_thread_unref(g_thread_new("sweeper", sweep_for_ever, (void *)&sweeps[i]));
}
