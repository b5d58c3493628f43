#include "base/config.h"

#include <stddef.h>

#include "base/error.h"
#include "base/proxy.h"
#include "base/reach.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef enum {
    SETTING_TEXT,
    SETTING_FLAG,
    SETTING_NUMBER,
} SettingKind;

typedef struct {
    const char *section, *key;
    size_t offset;
    SettingKind kind;
    unsigned minimum, maximum;
    const char *preset, *help;
} Setting;

#define TEXT(key) #key, offsetof(Config, key), SETTING_TEXT, 0, 0
#define FLAG(key) #key, offsetof(Config, key), SETTING_FLAG, 0, 0
#define NUMBER(key, minimum, maximum) #key, offsetof(Config, key), SETTING_NUMBER, minimum, maximum

static const Setting settings[] = {
    {"api", TEXT(listen), "127.0.0.1:3000", "HOST:PORT of the API; `space up --listen` wins."},
    {"api", TEXT(domain), "space.localhost",
     "Guest ports are served at <port>-<sandbox>.<domain>."},
    {"api", TEXT(certificate), "", "PEM chain for <domain> and *.<domain>; empty generates one."},
    {"api", TEXT(private_key), "", "PEM key of that certificate."},
    {"api", FLAG(expose_emulation), "false",
     "Listen beyond loopback without KVM, although emulation is no security boundary."},

    {"sandbox", NUMBER(cpus, 1, 64), "2", "Virtual CPUs of the base template."},
    {"sandbox", NUMBER(memory_mib, 256, 1048576), "512", "Memory of the base template."},
    {"sandbox", NUMBER(disk_mib, 2048, 16777216), "10240", "Disk size of the base template."},
    {"sandbox", NUMBER(max_processes, 64, 4194304), "4096", "Processes and threads in a sandbox."},
    {"sandbox", NUMBER(disk_mib_per_second, 1, 1048576), "1024", "Disk bandwidth of a sandbox."},
    {"sandbox", NUMBER(disk_operations_per_second, 10, 10000000), "20000",
     "Disk requests of a sandbox."},

    {"volumes", NUMBER(volume_mib, 1, 16777216), "102400", "Contents of one volume."},
    {"volumes", NUMBER(volume_files, 1, 1000000000), "1000000", "Files and folders in one volume."},

    {"node", NUMBER(pool_size, 0, 1024), "8", "VMs kept restored, so that a create is instant."},
    {"node", NUMBER(pool_memory_mib, 0, 1073741824), "4096",
     "Memory that the pooled VMs of all templates but base may add up to."},
    {"node", NUMBER(pool_keep_seconds, 1, 31536000), "600",
     "Such a template's pool shrinks to the number of creates that it had in this time."},
    {"node", NUMBER(template_keep_seconds, 1, 31536000), "86400",
     "A template that is unused for this long leaves the node; object storage keeps it."},
    {"node", NUMBER(layer_cache_mib, 0, 1073741824), "20480", "Disk space for cached build steps."},
    {"node", NUMBER(max_sandboxes, 1, 16384), "1024", "Running sandboxes, whatever their size."},
    {"node", NUMBER(memory_overcommit, 1, 100), "8",
     "Sandboxes' memory may add up to this many times the host's."},
    {"node", NUMBER(cpu_overcommit, 1, 4096), "256",
     "Sandboxes' CPUs may add up to this many times the host's."},
    {"node", NUMBER(reserve_memory_mib, 16, 1073741824), "256",
     "With less memory available, nothing starts; below twice this, paused sandboxes are "
     "suspended."},
    {"node", NUMBER(reserve_disk_mib, 128, 1073741824), "512", "The same for free disk space."},

    {"network", TEXT(allow_private), "",
     "Private or local addresses that sandboxes may reach, such as 10.1.0.0/16, 127.0.0.1:5000."},
    {"network", TEXT(name_servers), "", "ADDRESS[:PORT] of each; empty takes those of the host."},
    {"network", TEXT(proxy), "", "http:// or socks5:// URL of a proxy for all that goes out."},
    {"network", TEXT(no_proxy), "", "Names, addresses and CIDRs that are reached without it."},
    {"network", FLAG(proxy_resolves), "false",
     "Leave names to the proxy, where the name servers know no outside ones."},
    {"network", TEXT(authorities), "", "PEM file of private certificate authorities to trust."},
    {"network", NUMBER(mib_per_second, 1, 1048576), "1024", "Bandwidth of a sandbox, each way."},
    {"network", NUMBER(max_connections, 1, 16384), "1024", "Open connections of a sandbox."},

    {"images", TEXT(default_registry), "registry-1.docker.io",
     "HOST[:PORT] that Docker Hub's images, and those with no registry's name, come from."},
    {"images", TEXT(plain_http_registries), "", "HOST[:PORT] of each registry that has no TLS."},

    {"templates", TEXT(python_index), "https://pypi.org/simple",
     "Where the code interpreter's packages come from."},

    {"credentials", TEXT(back_end), "database", "Where new values are kept: database or vault."},
    {"credentials", TEXT(vault_address), "", "URL of HashiCorp Vault or OpenBao."},
    {"credentials", TEXT(vault_token_file), "", "A file with the token for it."},
    {"credentials", TEXT(vault_namespace), "", "Its namespace, if it has them."},
    {"credentials", TEXT(vault_mount), "secret", "Where its key-value engine, version 2, is."},
    {"credentials", TEXT(vault_prefix), "space", "The folder there that Space may write."},

    {"audit", NUMBER(retention_days, 1, 36500), "90", "How long an entry is kept."},
    {"audit", NUMBER(entries_per_sandbox, 10, 100000000), "20000",
     "About this many of each type and outcome are kept for a sandbox."},
    {"audit", NUMBER(entries_per_tenant, 10, 1000000000), "1000000", "The same for a tenant."},
};

static bool apply(Config *config, const Setting *setting, const char *value, GError **error)
{
    void *field = G_STRUCT_MEMBER_P(config, setting->offset);
    guint64 number;

    switch (setting->kind) {
    case SETTING_TEXT:
        g_free(*(char **)field);
        *(char **)field = g_strdup(value);
        break;
    case SETTING_FLAG:
        *(bool *)field = g_ascii_strcasecmp(value, "true") == 0;
        if (!*(bool *)field && g_ascii_strcasecmp(value, "false") != 0)
            return fail(error, STATUS_INVALID, "%s must be true or false, not \"%s\"", setting->key,
                        value);
        break;
    case SETTING_NUMBER:
        if (!g_ascii_string_to_unsigned(value, 10, setting->minimum, setting->maximum, &number,
                                        NULL))
            return fail(error, STATUS_INVALID,
                        "%s must be a whole number from %u to %u, not \"%s\"", setting->key,
                        setting->minimum, setting->maximum, value);
        *(unsigned *)field = (unsigned)number;
        break;
    }
    return true;
}

static const Setting *find_setting(const char *section, const char *key)
{
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        if (g_ascii_strcasecmp(settings[i].section, section) == 0 &&
            g_ascii_strcasecmp(settings[i].key, key) == 0)
            return &settings[i];
    return NULL;
}

static bool check_name_servers(const char *list, GError **error)
{
    g_auto(GStrv) servers = host_split_list(list);
    for (char **server = servers; *server; server++) {
        g_autofree char *host = host_split_port(*server, &(uint16_t){0});
        if (!host || !ip_parse(host, &(Ip){0}))
            return fail(error, STATUS_INVALID, "name_servers: \"%s\" is not an address", *server);
    }
    return true;
}

static bool check_network(const Config *config, GError **error)
{
    if (!reach_check_opened(config->allow_private, error))
        return fail_context(error, "allow_private");
    if (config->proxy_resolves && !*config->proxy)
        return fail(error, STATUS_INVALID, "proxy_resolves needs a proxy");
    return check_name_servers(config->name_servers, error) &&
           (!*config->proxy || proxy_parse(config->proxy, &(Proxy){0}, error));
}

static bool check_registries(const Config *config, GError **error)
{
    if (!*config->default_registry || strpbrk(config->default_registry, "/, "))
        return fail(error, STATUS_INVALID, "default_registry must be one HOST[:PORT], not \"%s\"",
                    config->default_registry);
    return !strchr(config->plain_http_registries, '/') ||
           fail(error, STATUS_INVALID, "plain_http_registries must list HOST[:PORT], not URLs");
}

static bool check_credentials(const Config *config, GError **error)
{
    bool vault = g_ascii_strcasecmp(config->back_end, "vault") == 0;
    if (!vault && g_ascii_strcasecmp(config->back_end, "database") != 0)
        return fail(error, STATUS_INVALID, "back_end must be database or vault, not \"%s\"",
                    config->back_end);
    if (!vault && !*config->vault_address)
        return true;
    if (!g_regex_match_simple("^https?://[^/\\s]+/?$", config->vault_address, 0, 0))
        return fail(error, STATUS_INVALID,
                    "vault_address must be a URL such as https://vault.example.com:8200");
    return *config->vault_token_file || fail(error, STATUS_INVALID, "vault_token_file is not set");
}

static bool apply_text(Config *config, char *text, size_t size, GError **error)
{
    if (!g_utf8_validate_len(text, size, NULL))
        return fail(error, STATUS_INVALID, "the file is not UTF-8 text");
    if (g_str_has_prefix(text, BYTE_ORDER_MARK))
        text += strlen(BYTE_ORDER_MARK);
    /* Else a file whose lines end with CR alone would read as its first comment. */
    g_strdelimit(text, "\r", '\n');

    g_autoptr(GKeyFile) file = g_key_file_new();
    if (!g_key_file_load_from_data(file, text, strlen(text), G_KEY_FILE_KEEP_TRANSLATIONS, error))
        return false;

    g_auto(GStrv) sections = g_key_file_get_groups(file, NULL);
    for (char **section = sections; *section; section++) {
        g_auto(GStrv) keys = g_key_file_get_keys(file, *section, NULL, NULL);
        for (char **key = keys; *key; key++) {
            const Setting *setting = find_setting(*section, *key);
            if (!setting)
                return fail(error, STATUS_INVALID, "[%s] has no setting %s", *section, *key);
            g_autofree char *value = g_key_file_get_value(file, *section, *key, NULL);
            if (!apply(config, setting, g_strstrip(value), error))
                return false;
        }
    }

    if (!*config->certificate != !*config->private_key)
        return fail(error, STATUS_INVALID, "set both certificate and private_key, or neither");
    for (char *c = config->domain; *c; c++)
        *c = g_ascii_tolower(*c);
    if (!g_regex_match_simple("^[a-z0-9-]+(\\.[a-z0-9-]+)+$", config->domain, 0, 0))
        return fail(error, STATUS_INVALID, "domain must be a name such as example.com, not \"%s\"",
                    config->domain);
    return check_network(config, error) && check_registries(config, error) &&
           check_credentials(config, error);
}

Config *config_load(const char *path, GError **error)
{
    g_autoptr(Config) config = g_new0(Config, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        apply(config, &settings[i], settings[i].preset, NULL);
    if (!g_file_test(path, G_FILE_TEST_EXISTS))
        return g_steal_pointer(&config);

    g_autofree char *text = NULL;
    size_t size;
    if (!g_file_get_contents(path, &text, &size, error))
        return NULL;
    if (!apply_text(config, text, size, error)) {
        fail_context(error, "%s", path);
        return NULL;
    }
    return g_steal_pointer(&config);
}

void config_free(Config *config)
{
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++)
        if (settings[i].kind == SETTING_TEXT)
            g_free(G_STRUCT_MEMBER(char *, config, settings[i].offset));
    g_free(config);
}

char *config_example(void)
{
    GString *text = g_string_new("# Changes apply after `space down` and `space up`.\n");
    for (size_t i = 0; i < G_N_ELEMENTS(settings); i++) {
        const Setting *setting = &settings[i];
        if (i == 0 || !g_str_equal(setting->section, settings[i - 1].section))
            g_string_append_printf(text, "\n[%s]\n", setting->section);
        g_string_append_printf(text, "# %s\n#%s = %s\n", setting->help, setting->key,
                               setting->preset);
    }
    return g_string_free(text, FALSE);
}
