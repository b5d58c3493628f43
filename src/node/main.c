/* The node: runs sandboxes for the control plane, with no privileges of its own. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/error.h"
#include "base/log.h"
#include "node/adopt.h"
#include "node/archive.h"
#include "node/authorities.h"
#include "node/drain.h"
#include "node/eviction.h"
#include "node/node.h"
#include "node/pool.h"
#include "node/report.h"
#include "node/schedule.h"
#include "node/server.h"
#include "node/template.h"

#define WORKER_THREADS 48
#define TRANSFER_THREADS 4

Node node;

static void prepare_template(void *unused)
{
    g_autoptr(GError) error = NULL;
    if (!template_prepare(&error)) {
        report_failure(error->message);
        return;
    }
    pool_start(template_base());
    schedule_start();
    eviction_start();
    report_progress(NULL);
}

/* Other threads are still at work, so no exit handler may run. The manager ends what is left. */
static void save_and_exit(void *unused)
{
    pool_resize(0);
    _exit(drain_all() ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void on_save_signal(void *unused)
{
    workers_run(node.workers, save_and_exit, NULL, NULL);
}

static bool load_key(GError **error)
{
    EVP_PKEY *key = capability_key_load(CAPABILITY_PUBLIC_KEY_FILE, false, error);
    if (!key)
        return false;
    EVP_PKEY_get_raw_public_key(key, node.capability_key, &(size_t){CAPABILITY_KEY_SIZE});
    node.verifier = verifier_new(key);
    return true;
}

static bool start(int argc, char **argv, GError **error)
{
    if (argc != 4)
        return fail(error, STATUS_INVALID, "`space up` starts this program");
    node.runtime = argv[1];
    node.image = argv[2];
    node.kvm = g_str_equal(argv[3], "kvm");
    node.workers = workers_new(WORKER_THREADS);
    node.transfers = workers_new(TRANSFER_THREADS);
    node.config = config_load(CONFIG_FILE, error);
    if (!node.config || !load_key(error) || !authorities_load(error) || !machine_init(error) ||
        !archive_start(OBJECTS_DIR, STORAGE_KEY_FILE, error) || !adopt_all(error) ||
        !server_start(error))
        return false;
    workers_run(node.workers, prepare_template, NULL, NULL);

    /* It has been blocked since the exec, so that it never finds the sandboxes half adopted. */
    sigset_t save;
    sigemptyset(&save);
    sigaddset(&save, NODE_SIGNAL_SAVE);
    loop_on_signal(NODE_SIGNAL_SAVE, on_save_signal, NULL);
    pthread_sigmask(SIG_UNBLOCK, &save, NULL);
    return true;
}

int main(int argc, char **argv)
{
    log_start("node");
    loop_init();
    g_autoptr(GError) error = NULL;
    if (!start(argc, argv, &error))
        return log_fatal(error);
    loop_run();
    return EXIT_SUCCESS;
}
