/* Values that cannot be guessed, from the kernel. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void random_fill(void *memory, size_t size);
/* Never zero, which means "none" in every protocol. */
uint64_t random_id(void);
/* Writes `length` characters of [a-z0-9] and a NUL. Each holds 5 bits. */
void random_name(char *name, size_t length);
