/* What is reported about a file. For jobs. */
#pragma once

#include <sys/stat.h>

#include "guest/failure.h"
#include "wire/guest.h"

/* Appends the GuestEntry of `path`. */
bool entry_describe(const char *path, Buffer *entry, Failure *failure);
int64_t entry_modified_ns(const struct stat *status);
/* Adds the keys and values of the map to those that the file has. */
bool entry_set_metadata(int fd, TextList metadata, Failure *failure);

/* Encoded items that a job gathers for the loop: a Buffer of sizes, each followed by its bytes. */
void batch_add(Buffer *batch, Bytes item);
/* The item is valid until the batch next grows. Returns false if it is empty. */
bool batch_take(Buffer *batch, Bytes *item);
