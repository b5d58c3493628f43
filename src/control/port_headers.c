/*
 * A guest's page must never act as the API, nor as any page of ours.
 *
 * Named by its host, a port is an origin of its own, and only what reaches beyond that origin is
 * taken out. Named by headers, it answers on the API's origin. A browser cannot navigate there,
 * since only scripts set headers, unless a cache keeps the answer under the API's URL. So such an
 * answer is never stored, runs in no origin, and neither reads nor changes the state of ours.
 */
#include "control/port_headers.h"

static const char *const beyond_own_origin[] = {
    "alt-svc", "clear-site-data", "origin-agent-cluster", "strict-transport-security", NULL,
};

static const char *const state_of_origin[] = {
    "accept-ch",  "cache-control",     "cdn-cache-control",   "expires",
    "nel",        "report-to",         "reporting-endpoints", "service-worker-allowed",
    "set-cookie", "surrogate-control", "x-accel-expires",     "x-content-type-options",
    NULL,
};

static const HttpHeader confinement[] = {
    {"cache-control", "no-store"},
    {"content-security-policy", "sandbox"}, /* a second policy can only narrow the first */
    {"x-content-type-options", "nosniff"},
};

HttpDraft port_head_for_guest(const HttpHead *request, const PortAddress *address,
                              const Ingress *ingress, bool over_tls)
{
    HttpDraft head = http_draft_new(request);
    bool masked = *ingress->host_mask;

    for (size_t i = 0; i < request->header_count; i++) {
        const HttpHeader *header = &request->headers[i];
        if (!e2b_header_is_private(header) &&
            !(masked && g_str_equal(header->name, "x-forwarded-host")) &&
            !(address->naming == NAMED_BY_HEADERS && g_str_equal(header->name, "cookie")))
            http_draft_add(&head, header->name, header->value);
    }
    if (!http_header(request, "x-forwarded-proto"))
        http_draft_add(&head, "x-forwarded-proto", over_tls ? "https" : "http");
    if (masked) {
        http_draft_add(&head, "x-forwarded-host", request->host);
        head.head.host = http_draft_keep(&head, e2b_mask_host(ingress->host_mask, address->port));
    }
    return head;
}

/* Without its Domain, a cookie goes back only to the host that set it. */
static char *cookie_for_own_host(const char *cookie)
{
    g_auto(GStrv) parts = g_strsplit(cookie, ";", -1);
    GString *kept = g_string_new(parts[0]);
    for (size_t i = 1; parts[0] && parts[i]; i++) {
        const char *attribute = parts[i] + strspn(parts[i], " \t");
        if (g_ascii_strncasecmp(attribute, "domain", strlen("domain")) != 0)
            g_string_append_printf(kept, ";%s", parts[i]);
    }
    return g_string_free(kept, false);
}

HttpDraft port_head_for_client(const HttpHead *response, const PortAddress *address)
{
    HttpDraft head = http_draft_new(response);
    bool shares_origin = address->naming == NAMED_BY_HEADERS;

    for (size_t i = 0; i < response->header_count; i++) {
        const char *name = response->headers[i].name, *value = response->headers[i].value;
        if (g_strv_contains(beyond_own_origin, name) ||
            (shares_origin && g_strv_contains(state_of_origin, name)))
            continue;
        if (g_str_equal(name, "set-cookie"))
            value = http_draft_keep(&head, cookie_for_own_host(value));
        http_draft_add(&head, name, value);
    }
    for (size_t i = 0; shares_origin && i < G_N_ELEMENTS(confinement); i++)
        http_draft_add(&head, confinement[i].name, confinement[i].value);
    if (!shares_origin) /* keeps `document.domain` from joining the page to a neighbour */
        http_draft_add(&head, "origin-agent-cluster", "?1");
    return head;
}
