/* The use of CPU, memory and disk: a sample every five seconds, for the last hour. */
#pragma once

#include "guest/call.h"

/* Dies on failure. */
void metrics_init(void);
void metrics_forget(void);

void metrics_report(Call *call);
