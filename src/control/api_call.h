/* What a handler of the JSON API gets and gives. Handlers are straight-line code on a worker. */
#pragma once

#include "control/json.h"
#include "http/query.h"
#include "wire/execution.h"

#define API_MAX_NAMES 3

typedef struct {
    char tenant[NAME_SIZE]; /* empty on the admin socket */
    const HttpHead *head;
    bool over_tls;
    /* The parts of the path that stand for the endpoint's `*`s, decoded. The rest are empty. */
    union {
        char *names[API_MAX_NAMES];
        char *name; /* the first */
    };
    Query *query;
    json_t *body; /* an object */

    /* The answer. `status` starts as the endpoint's. */
    unsigned status;
    json_t *response;
    const char *header_name;
    char *header_value;
    const char *retry_after; /* of a 429, in place of the usual */
    Buffer created;

    /* For a listing: the handler runs for each page in turn, and the items go out as JSON lines. */
    bool all_pages;
    char *page_token; /* of the page that is wanted now, after the first */
} ApiCall;

typedef enum {
    WAITS_ON_DATABASE,
    WAITS_ON_NODE,
    WAITS_ON_GUEST,
    WAITS_ON_STORAGE,
} ApiWait;

typedef struct {
    const char *method;
    const char *path; /* up to API_MAX_NAMES segments may be `*` */
    bool (*handle)(ApiCall *call, GError **error);
    unsigned status;
    ApiWait waits;
} Endpoint;

/* Each ends with an empty entry. */
extern const Endpoint e2b_sandbox_endpoints[], e2b_snapshot_endpoints[], e2b_list_endpoints[],
    e2b_template_endpoints[], e2b_observe_endpoints[], e2b_build_endpoints[], space_endpoints[],
    network_endpoints[], credential_endpoints[], audit_endpoints[], e2b_secret_endpoints[],
    admin_endpoints[];

/* The sandbox is killed if the caller has gone, and so will never learn of it. */
void api_note_created(ApiCall *call, const char *sandbox);

/* A parameter of the query. One that is absent leaves `*value` as it is. */
bool api_query_number(const ApiCall *call, const char *name, int64_t minimum, int64_t maximum,
                      int64_t *value, GError **error);
/* The index of the parameter's value in `words`, which ends with NULL. */
bool api_query_word(const ApiCall *call, const char *name, const char *const *words,
                    unsigned *value, GError **error);
/* Refuses, by name, a parameter that is not among `known`, which ends with NULL. */
bool api_only_parameters(const ApiCall *call, const char *const *known, GError **error);
