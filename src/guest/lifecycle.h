/*
 * Whose sandbox this is, and whether it runs. After the boot and after a freeze the guest is
 * dormant; an activation makes it active, or lets it rehearse.
 */
#pragma once

#include "guest/call.h"

/* Dies on failure. */
void lifecycle_init(void);
/* Whether requests for processes, files, watches and ports are taken. */
bool lifecycle_is_awake(void);

void lifecycle_activate(Call *call);
void lifecycle_identify(Call *call);
void lifecycle_quiesce(Call *call);
void lifecycle_status(Call *call);
