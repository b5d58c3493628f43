/* Removes stored data whose time has passed. Any number of control planes may do so at once. */
#pragma once

void sweeper_start(void);
