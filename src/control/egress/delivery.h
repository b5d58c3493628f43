/*
 * Brings running sandboxes' gateways up to date with the database. A change is stored together with
 * a note that it is to be delivered, and the note goes once it has been. So what a crash cuts off,
 * any control plane finishes. A sandbox that does not run gets its policy when it starts.
 */
#pragma once

#include "control/db.h"

/* Where a change applies: one sandbox, or with "" all of the tenant's, or with both "" all. */
#define DELIVERY_NOTE(change, tenant, sandbox)                                                \
    DB_STATEMENT("INSERT INTO network_changes VALUES (?1, ?2, ?3, ?4)", DB_NUMBER_OF(change), \
                 DB_TEXT_OF(sandbox), DB_TEXT_OF(tenant), DB_NUMBER_OF(now_ms()))

/*
 * On a worker that holds no sandbox's lock: returns once all that is noted under `change`, a
 * random_id(), is applied. After a failure the rest is tried again in the background.
 */
bool delivery_finish(uint64_t change, GError **error);

void delivery_start(void);
