/* The kernel's small files, in /proc, /sys and /dev. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For use during the boot: these three die if they fail. */
int kernel_open(int folder, const char *path, int flags);
void kernel_set(int folder, const char *path, const char *value);
/* A device appears a moment after its driver. Returns the first result that is not negative. */
int kernel_wait(int (*attempt)(void), const char *action);

bool kernel_write(int fd, const char *value);
/* Reads the file afresh into `text`, and returns that. It is empty after an error. */
const char *kernel_read(int fd, char *text, size_t capacity);
/* The number after `label`, or 0. */
uint64_t kernel_number(const char *text, const char *label);
