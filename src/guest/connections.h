/* The guest's TCP connections to the outside. */
#pragma once

/*
 * Aborts them all. Their other ends were in the gateway of an earlier execution, and a program that
 * only reads would never learn that.
 */
void connections_abort(void);
