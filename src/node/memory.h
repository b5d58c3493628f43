/* A guest's memory is an immutable base file, and the pages that it has written since. */
#pragma once

#include "node/vm.h"

/* A base of zeroes, for a guest that boots. */
int memory_open_blank(const Machine *machine, GError **error);

/* Writes the pages that the frozen guest has changed into `file`, a copy of its base. */
bool memory_save_changes(Vm *vm, int file, GError **error);
