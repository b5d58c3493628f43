/* A sandbox as E2B's API shows it. */
#pragma once

#include <jansson.h>

#include "control/store.h"

/* What a client needs to use it, with its tokens. */
json_t *e2b_describe_access(const Sandbox *sandbox);
json_t *e2b_describe_listed(const Sandbox *sandbox);
json_t *e2b_describe_detail(const Sandbox *sandbox);

/* E2B knows only "running" and "paused": whether it takes requests without a connect. */
const char *e2b_state(const Sandbox *sandbox);

/* An object from a TextList map. */
json_t *e2b_describe_map(TextList map);
