/* The kernel's small files, in /proc and /sys. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* For use during the boot: these two die if they fail. */
int kernel_open(int folder, const char *path, int flags);
void kernel_set(int folder, const char *path, const char *value);

bool kernel_write(int fd, const char *value);
/* Reads the file afresh into `text`, and returns that. It is empty after an error. */
const char *kernel_read(int fd, char *text, size_t capacity);
/* The number after `label`, or 0. */
uint64_t kernel_number(const char *text, const char *label);
