/*
 * What happens to a sandbox without a request. It gets its policy when it is created: the defaults,
 * then its tenant's settings, its template's, and its own. Settings are a JSON object.
 */
#pragma once

#include <jansson.h>

#include "wire/node.h"

typedef enum {
    ON_TIMEOUT_KILL,
    ON_TIMEOUT_PAUSE,
} OnTimeout;

/* A time of 0 is never. */
typedef struct {
    uint32_t on_timeout;
    bool pause_memory; /* when it pauses by itself */
    bool auto_resume;
    uint32_t suspend_after_seconds, expire_after_seconds; /* since it last ran */
    Schedule schedule;
} Policy;

/* Changes what `settings` names. One that is unknown or wrong is an error. */
bool policy_apply(Policy *policy, const json_t *settings, GError **error);
json_t *policy_describe(const Policy *policy);

/* The rest belongs on a worker. `template` is "" for the tenant's own settings. */
bool policy_resolve(const char *tenant, const char *template, Policy *policy, GError **error);
json_t *policy_get_settings(const char *tenant, const char *template, GError **error);
bool policy_put_settings(const char *tenant, const char *template, const json_t *settings,
                         GError **error);
