/* Takes over what an earlier node process left. See sandbox.h. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Before any request: adopts the sandboxes, and destroys the jails that none owns. */
bool adopt_all(GError **error);

/* Whether anything that was adopted, a sandbox or a snapshot, comes from the template of this ID.
 */
bool adopt_uses_template(const char *id);
