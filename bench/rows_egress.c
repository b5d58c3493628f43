/*
 * The same curl downloads through the gateway and through QEMU's user networking. The sandbox is in
 * an installation of its own, whose operator has opened the server's port and trusts its authority.
 */
#include "base/error.h"
#include "base/random.h"
#include "bench/origin.h"
#include "bench/pace.h"
#include "bench/rows.h"
#include "bench/workload.h"
#include "cli/files.h"
#include "wire/guest.h"

#define SIZE (TRANSFER_MIB * MIB)
#define SETTINGS                                                                     \
    "[node]\npool_size = 0\n[network]\nallow_private = 127.0.0.1:%u\nauthorities = " \
    "%s\nmib_per_second = 1048576\n"
#define DOWNLOAD                                                                             \
    "curl -sSfk --http1.1 -o /dev/null -w %%{size_download} --connect-to ::" GATEWAY_ADDRESS \
    ": %s://" ORIGIN_NAME ":%u/"

typedef struct {
    const char *key, *baseline_key, *scheme;
} Way;

static const Way plain = {"egress.plain", "user_network", "http"};
static const Way intercepted = {"egress.intercepted", "user_network.tls", "https"};

typedef struct {
    Origin *origin;
    Site *site;
    E2bSandbox *sandbox;
    StockVm *stock;
} Rig;

static void rig_clear(Rig *rig)
{
    g_clear_pointer(&rig->stock, stock_vm_free);
    g_clear_pointer(&rig->site, site_free);
    g_clear_pointer(&rig->origin, origin_free);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Rig, rig_clear)

static bool start_site(Rig *rig, GError **error)
{
    g_autoptr(Identity) authority = identity_new_authority("Space benchmark", NULL, 1, error);
    if (!authority || !(rig->origin = origin_start(authority, SIZE, error)))
        return false;
    g_autofree char *folder = site_make_folder(error);
    if (!folder)
        return false;
    g_autofree char *file = g_build_filename(folder, "authority.pem", NULL);
    g_autofree char *settings = g_strdup_printf(SETTINGS, origin_port(rig->origin), file);
    if (identity_save_certificate(authority, file, error))
        rig->site = site_start(settings, error);
    tree_remove(folder, NULL);
    return rig->site != NULL;
}

/* With it the gateway adds a header, and searches the whole download for its value. */
static bool add_credential(const Rig *rig, GError **error)
{
    char value[33];
    random_name(value, sizeof value - 1);
    g_autofree char *service = g_strdup_printf(ORIGIN_NAME ":%u", origin_port(rig->origin));
    g_auto(Pending) pending = {1};
    e2b_call(rig->site->client->e2b, "POST", "/space/v1/credentials",
             json_pack("{s:s, s:s, s:[s]}", "name", "origin", "value", value, "services", service),
             pending_finish, &pending);
    return client_wait(rig->site->client, &pending, error) && pending_check(&pending, error);
}

/* They take turns, so that a host whose speed drifts treats both alike. */
static bool measure(const Rig *rig, const Way *way, Row *row, GError **error)
{
    g_autofree char *command = g_strdup_printf(DOWNLOAD, way->scheme, origin_port(rig->origin));
    g_autofree char *size = g_strdup_printf("%zu", SIZE);
    Samples ours = {0}, stock = {0};
    while (ours.count < TRANSFER_SAMPLES) {
        double start = pace_now();
        if (!client_run(rig->site->client, rig->sandbox, command, size, error))
            return false;
        samples_add_since(&ours, start);
        start = pace_now();
        if (!stock_guest_run(rig->stock->guest, command, size, error))
            return fail_context(error, "stock QEMU");
        samples_add_since(&stock, start);
    }
    *row = row_at_least(figure_throughput(way->key, TRANSFER_MIB, &ours), 1,
                        figure_throughput(way->baseline_key, TRANSFER_MIB, &stock));
    return true;
}

bool bench_egress(Bench *bench, GError **error)
{
    g_auto(Rig) rig = {0};
    const Stock *stock = site_stock(bench->site, error);
    Row rows[2];
    if (!stock || !start_site(&rig, error) ||
        !(rig.sandbox = client_create(rig.site->client, error)) ||
        !(rig.stock = stock_restore_networked(stock, error)) ||
        !stock_guest_activate(rig.stock->guest, false, error) ||
        !measure(&rig, &plain, &rows[0], error) || !add_credential(&rig, error) ||
        !measure(&rig, &intercepted, &rows[1], error))
        return false;

    /* The plain key stands for the way that is furthest from its target. */
    Row summary = rows[row_ratio(&rows[1]) < row_ratio(&rows[0])];
    summary.figure.key = "egress";
    report_add(bench->report, summary);
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        report_add(bench->report, rows[i]);
        report_add_baseline(bench->report, rows[i].base);
    }
    return true;
}
