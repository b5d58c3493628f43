#include "control/migrations.h"

#include <stddef.h>

const char *const migrations[] = {
    "CREATE TABLE tenants (id TEXT PRIMARY KEY, created_ms BIGINT NOT NULL);"
    "CREATE TABLE api_keys ("
    "  hash TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants,"
    "  created_ms BIGINT NOT NULL);"
    "CREATE TABLE sandboxes ("
    "  id TEXT PRIMARY KEY, revision BIGINT NOT NULL, tenant TEXT NOT NULL REFERENCES tenants,"
    "  state TEXT NOT NULL, desired TEXT NOT NULL, generation BIGINT NOT NULL,"
    "  node TEXT NOT NULL, substrate TEXT NOT NULL, activation BIGINT NOT NULL,"
    "  deadline_ms BIGINT NOT NULL, changed_ms BIGINT NOT NULL, due_ms BIGINT NOT NULL,"
    "  failures BIGINT NOT NULL, created_ms BIGINT NOT NULL, template TEXT NOT NULL,"
    "  cpus BIGINT NOT NULL, memory_mib BIGINT NOT NULL, disk_mib BIGINT NOT NULL,"
    "  idempotency_key TEXT NOT NULL, internet BIGINT NOT NULL, public_traffic BIGINT NOT NULL,"
    "  host_mask TEXT NOT NULL, https_ports BLOB NOT NULL,"
    "  environment BLOB NOT NULL, metadata BLOB NOT NULL);"
    "CREATE INDEX sandboxes_due ON sandboxes (due_ms) WHERE due_ms > 0;"
    "CREATE INDEX sandboxes_listed ON sandboxes (tenant, created_ms, id)"
    "  WHERE desired <> 'deleted';"
    "CREATE INDEX sandboxes_running ON sandboxes (created_ms) WHERE state = 'running';"
    "CREATE INDEX sandboxes_idempotent ON sandboxes (tenant, idempotency_key)"
    "  WHERE idempotency_key <> '';"
    "CREATE TABLE events ("
    "  sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE, revision BIGINT NOT NULL,"
    "  time_ms BIGINT NOT NULL, generation BIGINT NOT NULL, type TEXT NOT NULL,"
    "  message TEXT NOT NULL, PRIMARY KEY (sandbox, revision)) WITHOUT ROWID",
    NULL,
};
