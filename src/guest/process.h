/* The processes that the host has started, and the reaping of all others. */
#pragma once

#include "guest/call.h"

/* Call before any thread starts. */
void processes_init(void);
size_t processes_running(void);
/* Drops all that is known of them. Those that run go on, and their output is discarded. */
void processes_forget(void);

void process_start(Call *call);
void process_attach(Call *call);
void process_list(Call *call);
void process_input(Call *call);
void process_signal(Call *call);
void process_resize(Call *call);
