/* A credential, all but its value, and how the API spells it. Pure. */
#pragma once

#include <jansson.h>

#include "control/egress/service.h"

#define CREDENTIAL_ID_PREFIX "sec_"
#define VALUE_MARK "{value}"

/* How it gets into a request to one of its services. */
typedef enum {
    PLACE_NONE, /* it has no services, and goes only where a policy's header names it */
    PLACE_HEADER,
    PLACE_BASIC,
    PLACE_QUERY,
    PLACE_FIELD,
} CredentialPlace;

/* As they are stored, and but for the first, shown. */
extern const char *const credential_places[];

typedef struct {
    const char *id;
    uint64_t revision;       /* counts changes, for compare-and-swap */
    int64_t version, newest; /* the one in use, and the last that was made */
    int64_t updated_ms;

    /* Its settings. */
    TextList services, methods, paths;
    uint32_t place;
    const char *label;                       /* the header, user, parameter or field */
    const char *pattern;                     /* the header's format, or the field's placeholder */
    int64_t expires_ms, requests_per_minute; /* 0 is never, and any number */
    TextList metadata;                       /* a map */

    /* These never change. The scope is a sandbox's, or with "" a tenant's, or with both "" all. */
    const char *tenant, *sandbox, *name;
    int64_t created_ms;

    GStringChunk *strings; /* what the pointers lead to */
} Credential;

Credential *credential_new(void);
void credential_free(Credential *credential);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Credential, credential_free)

bool credential_set_name(Credential *credential, const char *name, GError **error);
/* Replaces all the settings. Needs the name and the tenant. */
bool credential_set(Credential *credential, const json_t *settings, GError **error);
/* As credential_set() takes them. */
json_t *credential_settings(const Credential *credential);
/* No error shows the value. */
bool credential_check_value(const Credential *credential, const char *value, GError **error);

/* As service_closeness(), for the closest of its services. */
unsigned credential_closeness(const Credential *credential, const EgressTarget *target);
/* Whether the request has one of its methods and paths. */
bool credential_covers(const Credential *credential, const EgressTarget *target);
