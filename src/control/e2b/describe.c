#include "control/e2b/describe.h"

#include "control/control.h"
#include "control/e2b/envd.h"
#include "control/e2b/volumes.h"
#include "control/json.h"
#include "control/token.h"

const char *e2b_state(const Sandbox *sandbox)
{
    return sandbox->desired == STATE_RUNNING ? "running" : "paused";
}

json_t *e2b_describe_map(TextList map)
{
    json_t *object = json_object();
    const char *value = NULL;
    for (const char *key;
         (key = text_list_next(map, value)) && (value = text_list_next(map, key));) {
        g_autofree char *valid = g_utf8_make_valid(key, -1);
        json_object_set_new(object, valid, json_text(value));
    }
    return object;
}

static json_t *describe_names(const Sandbox *sandbox)
{
    return json_pack("{s:s, s:s, s:s, s:s, s:s}", "sandboxID", sandbox->execution.sandbox,
                     "templateID", sandbox->template, "alias", sandbox->alias, "clientID",
                     sandbox->execution.node, "envdVersion", ENVD_VERSION);
}

static void add_access(json_t *object, const Sandbox *sandbox)
{
    Token token = token_for(TOKEN_ACCESS, sandbox->execution.sandbox);
    json_object_set_new(object, "envdAccessToken", json_string(token.text));
    json_object_set_new(object, "domain", json_string(control.public_domain));
}

json_t *e2b_describe_access(const Sandbox *sandbox)
{
    json_t *object = describe_names(sandbox);
    add_access(object, sandbox);
    if (!sandbox->public_traffic) {
        Token token = token_for(TOKEN_TRAFFIC, sandbox->execution.sandbox);
        json_object_set_new(object, "trafficAccessToken", json_string(token.text));
    }
    return object;
}

json_t *e2b_describe_listed(const Sandbox *sandbox)
{
    json_t *object = describe_names(sandbox);
    const Resources *resources = &sandbox->resources;
    json_object_update_new(
        object, json_pack("{s:o, s:o, s:i, s:i, s:i, s:s, s:o, s:o}", "startedAt",
                          json_time(sandbox->created_ms), "endAt", json_time(sandbox->deadline_ms),
                          "cpuCount", resources->cpus, "memoryMB", resources->memory_mib,
                          "diskSizeMB", resources->disk_mib, "state", e2b_state(sandbox),
                          "metadata", e2b_describe_map(sandbox->metadata), "volumeMounts",
                          e2b_describe_mounts(sandbox->mounts)));
    /* The Python SDK needs both fields even of a sandbox that is kept for ever. */
    int64_t retention = sandbox->policy.expire_after_seconds;
    json_object_set_new(object, "pausedRetentionSeconds",
                        retention ? json_integer(retention) : json_null());
    json_object_set_new(object, "expiresAt",
                        retention && sandbox->desired != STATE_RUNNING
                            ? json_time(sandbox->stopped_ms + retention * 1000)
                            : json_null());
    return object;
}

static json_t *describe_network(const Sandbox *sandbox)
{
    json_t *network = json_pack("{s:b}", "allowPublicTraffic", sandbox->public_traffic);
    if (*sandbox->host_mask)
        json_object_set_new(network, "maskRequestHost", json_string(sandbox->host_mask));

    g_autoptr(json_t) ports = json_array();
    for (size_t at = 0; at < sandbox->https_ports.size; at += sizeof(uint16_t)) {
        uint16_t port;
        memcpy(&port, sandbox->https_ports.data + at, sizeof port);
        json_array_append_new(ports, json_integer(port));
    }
    if (json_array_size(ports) > 0)
        json_object_set(network, "httpsPorts", ports);
    return network;
}

json_t *e2b_describe_detail(const Sandbox *sandbox)
{
    json_t *object = e2b_describe_listed(sandbox);
    add_access(object, sandbox);
    json_object_update_new(
        object, json_pack("{s:o, s:{s:b, s:s}}", "network", describe_network(sandbox), "lifecycle",
                          "autoResume", sandbox->policy.auto_resume, "onTimeout",
                          sandbox->policy.on_timeout == ON_TIMEOUT_PAUSE ? "pause" : "kill"));
    return object;
}
