/* Questions to the operator's name servers. Only what is built here leaves, never a guest's bytes.
 */
#pragma once

#include "base/buffer.h"

typedef struct Query Query;
/* Runs once, from the loop. `reply` is a whole DNS message, or empty if no server gave one. */
typedef void (*Resolved)(Bytes reply, void *data);

Query *resolver_ask(const char *name, uint16_t type, Resolved resolved, void *data);
void query_cancel(Query *query);
