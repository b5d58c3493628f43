#include "control/e2b/options.h"

#include "base/error.h"
#include "control/e2b/envd.h"
#include "control/e2b/network.h"
#include "control/e2b/volumes.h"
#include "control/json.h"
#include "control/route.h"

#define MAX_METADATA_SIZE (64 * KIB)

void create_options_clear(CreateOptions *options)
{
    g_free(options->origin);
    g_free(options->network);
    json_decref(options->policy);
    buffer_clear(&options->environment);
    buffer_clear(&options->metadata);
    buffer_clear(&options->https_ports);
    buffer_clear(&options->mounts);
}

static bool is_empty(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static bool refuse_unless_empty(const json_t *object, const char *key, const char *reason,
                                GError **error)
{
    return is_empty(json_object_get(object, key)) ||
           fail(error, STATUS_UNSUPPORTED, "the option %s is not supported: %s", key, reason);
}

static bool read_https_ports(const json_t *network, Buffer *ports, GError **error)
{
    json_t *list = NULL, *item;
    size_t index;
    if (!json_member_array(network, "httpsPorts", &list, error))
        return false;
    if (json_array_size(list) > MAX_HTTPS_PORTS)
        return fail(error, STATUS_INVALID, "httpsPorts may list %d ports", MAX_HTTPS_PORTS);
    json_array_foreach (list, index, item) {
        json_int_t port = json_integer_value(item);
        if (port < 1 || port > UINT16_MAX || port == ENVD_PORT)
            return fail(error, STATUS_INVALID, "httpsPorts[%zu] must be a port other than %d",
                        index, ENVD_PORT);
        buffer_append(ports, BYTES(&(uint16_t){(uint16_t)port}, sizeof(uint16_t)));
    }
    return true;
}

/* What is not about inbound traffic is as in the call that updates it. */
static bool read_outbound(const json_t *body, json_t *network, CreateOptions *options,
                          GError **error)
{
    static const char *const inbound[] = {"allowPublicTraffic", "maskRequestHost", "httpsPorts"};
    g_autoptr(json_t) outbound = network ? json_copy(network) : json_object();
    for (size_t i = 0; i < G_N_ELEMENTS(inbound); i++)
        json_object_del(outbound, inbound[i]);
    json_t *internet = json_object_get(body, "allow_internet_access");
    if (!json_is_true(internet))
        json_object_set(outbound, "allow_internet_access", internet);
    if (json_object_size(outbound) == 0)
        return true;

    g_autoptr(json_t) document = e2b_network_read(options->wish.tenant, outbound, NULL, error);
    options->wish.network = options->network = document ? network_text(document, error) : NULL;
    return options->network != NULL;
}

static bool read_inbound(const json_t *network, CreateOptions *options, GError **error)
{
    Sandbox *wish = &options->wish;
    if (!json_member_flag(network, "allowPublicTraffic", &wish->public_traffic, error) ||
        !json_member_text(network, "maskRequestHost", &wish->host_mask, error) ||
        !read_https_ports(network, &options->https_ports, error))
        return false;
    return !*wish->host_mask ||
           (strlen(wish->host_mask) < sizeof((Ingress){0}.host_mask) &&
            g_regex_match_simple("^([][A-Za-z0-9._:-]|\\$\\{PORT\\})+\\z", wish->host_mask, 0,
                                 0)) ||
           fail(error, STATUS_INVALID, "maskRequestHost must be a host, such as localhost:${PORT}");
}

static bool read_metadata(const json_t *body, Buffer *list, GError **error)
{
    json_t *metadata = NULL, *value;
    const char *key;
    if (!json_member_text_map(body, "metadata", &metadata, error))
        return false;
    json_object_foreach (metadata, key, value) {
        text_list_add(list, key);
        text_list_add(list, json_string_value(value));
    }
    return buffer_size(list) <= MAX_METADATA_SIZE ||
           fail(error, STATUS_INVALID, "metadata is larger than 64 KiB");
}

/* What the caller leaves out is left to the tenant's and the template's policy. */
static bool read_lifecycle(const json_t *body, json_t *policy, GError **error)
{
    json_t *resume = NULL;
    bool pause = false, memory = true, wake = false;
    if (!json_member_flag(body, "autoPause", &pause, error) ||
        !json_member_flag(body, "autoPauseMemory", &memory, error) ||
        !json_member_object(body, "autoResume", &resume, error) ||
        !json_member_flag(resume, "enabled", &wake, error))
        return false;
    if (wake && !memory)
        return fail(error, STATUS_INVALID, "autoResume needs autoPauseMemory");
    if (json_is_boolean(json_object_get(body, "autoPause")))
        json_object_set_new(policy, "onTimeout", json_string(pause ? "pause" : "kill"));
    json_object_set(policy, "pauseMemory", json_object_get(body, "autoPauseMemory"));
    json_object_set(policy, "autoResume", json_object_get(resume, "enabled"));
    return true;
}

char *e2b_untagged(const char *name)
{
    const char *tag = strrchr(name, ':');
    return tag && g_str_equal(tag, ":default") ? g_strndup(name, (size_t)(tag - name))
                                               : g_strdup(name);
}

static bool read_origin(const json_t *body, CreateOptions *options, GError **error)
{
    const char *template = NULL;
    if (!json_member_text(body, "templateID", &template, error))
        return false;
    if (!template)
        return fail(error, STATUS_INVALID, "templateID is missing");
    options->origin = e2b_untagged(template);
    return true;
}

bool create_options_read(const char *tenant, const json_t *body, CreateOptions *options,
                         GError **error)
{
    /*
     * "secure" asks for the access token, which every sandbox has. The client acts on "mcp" itself:
     * it starts the template's gateway, and kills the sandbox if there is none.
     */
    static const char *const known[] = {"templateID",   "timeout",   "metadata",
                                        "envVars",      "network",   "allow_internet_access",
                                        "secure",       "autoPause", "autoPauseMemory",
                                        "autoResume",   "mcp",       "iam",
                                        "volumeMounts", NULL};
    Sandbox *wish = &options->wish;
    *wish = (Sandbox){.network = "", .public_traffic = true, .host_mask = ""};
    g_strlcpy(wish->tenant, tenant, NAME_SIZE);
    options->policy = json_object();
    json_t *network = NULL;

    if (!json_only_members(body, known, error) || !read_origin(body, options, error) ||
        !json_member_environment(body, "envVars", &options->environment, error) ||
        !read_metadata(body, &options->metadata, error) ||
        !json_member_object(body, "network", &network, error) ||
        !read_inbound(network, options, error) || !read_outbound(body, network, options, error) ||
        !read_lifecycle(body, options->policy, error) ||
        !refuse_unless_empty(body, "iam", "there are no workload tokens", error) ||
        !e2b_read_mounts(tenant, body, &options->mounts, error))
        return false;

    wish->environment = text_list_of(&options->environment);
    wish->metadata = text_list_of(&options->metadata);
    wish->mounts = buffer_bytes(&options->mounts);
    wish->https_ports = buffer_bytes(&options->https_ports);
    return true;
}
