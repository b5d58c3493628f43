#include "control/front.h"

#include "base/fd.h"
#include "control/api.h"
#include "control/build/uploads.h"
#include "control/control.h"
#include "control/e2b/address.h"
#include "control/e2b/envd.h"
#include "control/e2b/error.h"
#include "control/e2b/volume_content.h"
#include "control/port_pool.h"
#include "control/port_proxy.h"
#include "control/public_tls.h"
#include "http/server.h"

static HttpServer *server;

/*
 * Each request is judged by its own host, never by its connection or TLS name: a browser sends
 * requests for every name in the certificate over one HTTP/2 connection.
 */
static void dispatch(HttpExchange *exchange, void *unused)
{
    const HttpHead *head = http_incoming(exchange);
    g_autoptr(GError) error = NULL;
    PortAddress address;

    if (!e2b_address_read(head, control.config->domain, &address, &error))
        e2b_refuse(exchange, 400, "%s", error->message);
    else if (address.naming != NAMED_NOWHERE && address.port == ENVD_PORT)
        envd_serve(exchange, address.sandbox);
    else if (address.naming != NAMED_NOWHERE)
        port_proxy_serve(exchange, &address);
    else if (g_str_has_prefix(head->target, UPLOADS_PATH))
        uploads_serve(exchange);
    else if (volume_content_claims(head))
        volume_content_serve(exchange);
    else if (envd_claims(head))
        envd_serve(exchange, NULL);
    else
        api_serve_public(exchange);
}

bool front_start(int listener_fd, GError **error)
{
    auto_fd int listener = listener_fd;
    if (!public_tls_start(error) || !port_pool_start(error))
        return false;

    HttpServerOptions options = {
        .request = dispatch,
        .tls_context = public_tls_context,
        .render_refusal = e2b_render_error,
    };
    server = http_server_new(g_steal_fd(&listener), &options);
    return true;
}
