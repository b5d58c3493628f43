#include "control/sweeper.h"

#include "base/log.h"
#include "control/blob.h"
#include "control/versions.h"

#define PERIOD_US (2 * G_TIME_SPAN_SECOND)
#define MAX_PERIOD_US (5 * G_TIME_SPAN_MINUTE)

static void *sweep_for_ever(void *unused)
{
    for (gulong period = PERIOD_US;;) {
        g_usleep(period);
        g_autoptr(GError) error = NULL;
        if (blobs_sweep(&error) && versions_sweep(&error)) {
            period = PERIOD_US;
        } else {
            log_warning("some expired data stays for now: %s", error->message);
            period = MIN(period * 2, MAX_PERIOD_US);
        }
    }
    return NULL;
}

void sweeper_start(void)
{
    g_thread_unref(g_thread_new("sweeper", sweep_for_ever, NULL));
}
