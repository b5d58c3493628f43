/* The keys of the archive's objects, as formats whose first argument is the tenant. */
#pragma once

#define TENANTS_PREFIX "tenants"
#define TENANT_PREFIX TENANTS_PREFIX "/%s"

#define KEYRING_KEY TENANT_PREFIX "/key"

#define CHUNKS_PREFIX TENANT_PREFIX "/chunks"
#define CHUNK_KEY CHUNKS_PREFIX "/%s"

#define BLOB_PREFIX TENANT_PREFIX "/blobs/%s"

#define SANDBOXES_PREFIX TENANT_PREFIX "/sandboxes"
#define SNAPSHOTS_PREFIX SANDBOXES_PREFIX "/%s"
#define MANIFEST_KEY SNAPSHOTS_PREFIX "/%s"

/* The tenant, and the sandbox, of every template. */
#define TEMPLATES_OWNER (ARCHIVE_TEMPLATE(NULL).tenant)
