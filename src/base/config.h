/* The operator's settings, from space.conf. The table in config.c has defaults and ranges. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct {
    /* [api] */
    char *listen;
    char *domain;
    char *certificate, *private_key; /* "" for a generated certificate */
    bool expose_emulation;

    /* [sandbox] */
    unsigned cpus, memory_mib, disk_mib;
    unsigned max_processes;
    unsigned disk_mib_per_second, disk_operations_per_second;

    /* [volumes] */
    unsigned volume_mib, volume_files;

    /* [node] */
    unsigned pool_size, pool_memory_mib, pool_keep_seconds;
    unsigned template_keep_seconds, layer_cache_mib;
    unsigned max_sandboxes;
    unsigned memory_overcommit, cpu_overcommit;
    unsigned reserve_memory_mib, reserve_disk_mib;

    /* [network] */
    char *allow_private; /* for reach_permits() */
    char *name_servers;
    char *proxy, *no_proxy;
    bool proxy_resolves;
    char *authorities; /* the services read UPSTREAM_AUTHORITIES_FILE instead */
    unsigned mib_per_second, max_connections;

    /* [images] */
    char *default_registry;
    char *plain_http_registries;

    /* [templates] */
    char *python_index;

    /* [credentials] */
    char *back_end;
    char *vault_address, *vault_namespace, *vault_mount, *vault_prefix;
    char *vault_token_file; /* the control plane reads VAULT_TOKEN_FILE instead */

    /* [audit] */
    unsigned retention_days, entries_per_sandbox, entries_per_tenant;
} Config;

/* A missing file gives the defaults. An unknown or wrong setting is an error that names it. */
Config *config_load(const char *path, GError **error);
void config_free(Config *config);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Config, config_free)

/* A file that explains each setting and changes none. */
char *config_example(void);
