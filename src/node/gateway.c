#include "node/gateway.h"

#include "base/error.h"
#include "base/host.h"
#include "base/log.h"
#include "node/guest.h"
#include "node/node.h"
#include "node/uplink.h"
#include "wire/egress.h"

#define TIMEOUT_MS 20000

/* Read afresh each time, since DHCP and VPNs change them. With none, libc too asks this host. */
static char *name_servers_of_host(void)
{
    g_autofree char *text = NULL;
    g_file_get_contents("/etc/resolv.conf", &text, NULL, NULL);
    g_auto(GStrv) lines = g_strsplit_set(text ? text : "", "\r\n", 0);
    g_autoptr(GString) servers = g_string_new(NULL);
    for (char **line = lines; *line; line++) {
        g_auto(GStrv) words = host_split_list(*line);
        if (words[0] && words[1] && g_str_equal(words[0], "nameserver") &&
            ip_parse(words[1], &(Ip){0}))
            g_string_append_printf(servers, strchr(words[1], ':') ? "[%s]:53 " : "%s ", words[1]);
    }
    return g_strdup(servers->len > 0 ? servers->str : "127.0.0.1");
}

static Bytes encode_settings(Buffer *buffer)
{
    const Config *config = node.config;
    g_autofree char *of_host = *config->name_servers ? NULL : name_servers_of_host();
    EgressSettings settings = {
        .allow_private = config->allow_private,
        .name_servers = of_host ? of_host : config->name_servers,
        .proxy = config->proxy,
        .no_proxy = config->no_proxy,
        .proxy_resolves = config->proxy_resolves,
        .kib_per_second = config->mib_per_second * (uint32_t)(MIB / KIB),
        .max_connections = config->max_connections,
    };
    return message_encode(&egress_settings_schema, &settings, buffer);
}

void gateway_open_uplink(Vm *vm)
{
    const Connection *connection = &vm->connections[JAIL_GATEWAY];
    if (connection->verified)
        uplink_serve_gateway(link_channel(connection->link), &vm->served);
}

static void on_assigned(void *data)
{
    Vm *vm = data;
    Connection *connection = &vm->connections[JAIL_GATEWAY];
    connection->verified = connection->link != NULL;
    gateway_open_uplink(vm);
}

static bool ask(Vm *vm, NodeOp op, const Schema *schema, const void *request, GError **error)
{
    return link_call(&vm->connections[JAIL_GATEWAY].link,
                     &(LinkCall){op, schema, request, TIMEOUT_MS}, NULL, error);
}

static bool introduce(Vm *vm, const Execution *execution, GError **error)
{
    GatewayAssignment assignment = {*execution, BYTES(node.capability_key, CAPABILITY_KEY_SIZE)};
    if (!guest_connect_member(vm, JAIL_GATEWAY, error) ||
        !ask(vm, GATEWAY_ASSIGN, &gateway_assignment_schema, &assignment, error))
        return false;
    vm->served = *execution;
    loop_post(on_assigned, vm);
    return true;
}

static bool assign(Vm *vm, const Execution *execution, const Bytes *policy, GError **error)
{
    bool connected = guest_is_verified(vm, JAIL_GATEWAY);
    if (connected && !policy)
        return true;
    auto_buffer Buffer settings = {0};
    GatewayConfiguration configuration = {encode_settings(&settings), policy != NULL,
                                          policy ? *policy : NO_BYTES};
    return (connected || introduce(vm, execution, error)) &&
           ask(vm, GATEWAY_CONFIGURE, &gateway_configuration_schema, &configuration, error);
}

bool gateway_assign(Vm *vm, const Execution *execution, const Bytes *policy, GError **error)
{
    g_autoptr(GError) fault = NULL;
    if (vm_has_gateway(vm) && assign(vm, execution, policy, &fault))
        return true;
    if (!vm_replace_gateway(vm, error))
        return fail_context(error, "cannot restart the gateway");
    log_warning("sandbox %s has a new gateway: %s", execution->sandbox,
                fault ? fault->message : "the last one has exited");
    return assign(vm, execution, policy, error) || fail_context(error, "the gateway");
}
