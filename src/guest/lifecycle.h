/*
 * Whose sandbox this is, and whether it runs. After the boot the guest is dormant. An
 * activation makes it active, or lets it rehearse. An active guest can be frozen, and thawed again.
 */
#pragma once

#include "guest/call.h"

/* Dies on failure. */
void lifecycle_init(void);
/* Whether requests for processes, files, watches and ports are taken. */
bool lifecycle_is_awake(void);
/* While the guest is frozen, keeps the call and passes it to `serve` after the thaw. */
bool lifecycle_postpone(Call *call, void (*serve)(Call *call));

void lifecycle_activate(Call *call);
void lifecycle_identify(Call *call);
void lifecycle_quiesce(Call *call);
void lifecycle_thaw(Call *call);
void lifecycle_status(Call *call);
