/* The control plane: the public API, and the desired state behind it. It keeps nothing else. */
#include <curl/curl.h>
#include <netdb.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fd.h"
#include "base/layout.h"
#include "base/log.h"
#include "control/api.h"
#include "control/build/engine.h"
#include "control/control.h"
#include "control/e2b/error.h"
#include "control/egress/data_key.h"
#include "control/egress/delivery.h"
#include "control/egress/leaves.h"
#include "control/front.h"
#include "control/guest_call.h"
#include "control/nodes.h"
#include "control/reconciler.h"
#include "control/sweeper.h"
#include "control/token.h"
#include "http/server.h"

#define QUERY_THREADS 4
#define OPERATION_THREADS 32
#define GUEST_QUERY_THREADS 8
#define TRANSFER_THREADS 4
#define BLOB_THREADS 16

Control control;

static HttpServer *admin_server;

static bool read_own_address(GError **error)
{
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(CONTROL_FD_LISTENER, (struct sockaddr *)&address, &size) < 0 ||
        getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return fail(error, STATUS_INVALID, "`space up` starts this program");
    control.listen_address = g_strdup(host);
    control.public_domain = g_str_equal(port, "443")
                                ? control.config->domain
                                : g_strconcat(control.config->domain, ":", port, NULL);
    return true;
}

static bool start_admin(GError **error)
{
    auto_fd int fd = fd_bind_unix(ADMIN_SOCKET, error);
    if (fd < 0)
        return false;
    if (listen(fd, SOMAXCONN) < 0)
        return fail_errno(error, "cannot listen on " ADMIN_SOCKET);
    HttpServerOptions options = {.request = api_serve_admin, .render_refusal = e2b_render_error};
    admin_server = http_server_new(g_steal_fd(&fd), &options);
    return true;
}

static void on_node_ready(void)
{
    guest_call_resume_waiting();
    reconciler_start();
}

/* Any instant is a safe one to stop at; only the last commits may still need their sync. */
static void on_terminate(void *unused)
{
    g_autoptr(GError) error = NULL;
    _exit(store_sync(&error) ? EXIT_SUCCESS : log_fatal(error));
}

static bool start(GError **error)
{
    static const NodesHandler handler = {reconciler_survey, reconciler_observe, on_node_ready};
    control.queries = workers_new(QUERY_THREADS);
    control.operations = workers_new(OPERATION_THREADS);
    control.guest_queries = workers_new(GUEST_QUERY_THREADS);
    control.transfers = workers_new(TRANSFER_THREADS);
    control.blobs = workers_new(BLOB_THREADS);
    engine_init();
    control.config = config_load(CONFIG_FILE, error);
    if (!control.config || !read_own_address(error))
        return false;
    control.signing_key = capability_key_load(CAPABILITY_KEY_FILE, true, error);
    return control.signing_key && token_load_key(TOKEN_KEY_FILE, error) &&
           data_key_start(CREDENTIAL_KEY_FILE, error) &&
           leaves_start(INTERCEPTION_IDENTITY_FILE, error) && store_open(DATABASE_FILE, error) &&
           nodes_start(&handler, error) && front_start(CONTROL_FD_LISTENER, error) &&
           start_admin(error);
}

int main(void)
{
    log_start("control");
    loop_init();
    curl_global_init(CURL_GLOBAL_DEFAULT);
    g_autoptr(GError) error = NULL;
    if (!start(&error))
        return log_fatal(error);
    sweeper_start();
    delivery_start();
    loop_on_signal(SIGTERM, on_terminate, NULL);
    loop_run();
    return EXIT_SUCCESS;
}
