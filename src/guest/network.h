/* The guest's addresses and names. */
#pragma once

#include "guest/failure.h"

/* Brings up lo and eth0, and provides resolv.conf, hosts and hostname in /etc. Dies on failure. */
void network_init(void);

bool network_set_hostname(const char *name, Failure *failure);
