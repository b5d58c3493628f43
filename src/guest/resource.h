/* Memory and descriptors. Allocation does not fail: the kernel ends a workload process instead. */
#pragma once

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

static inline void *allocated(void *memory)
{
    if (!memory)
        abort();
    return memory;
}

#define NEW(type) ((type *)allocated(calloc(1, sizeof(type))))

static inline char *text_copy(const char *text)
{
    return allocated(strdup(text));
}

static inline void memory_release(void *pointer)
{
    free(*(void **)pointer);
}

/* Closes *fd if it is open and sets it to -1. Keeps errno. */
static inline void descriptor_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

static inline int descriptor_take(int *fd)
{
    int taken = *fd;
    *fd = -1;
    return taken;
}

#define auto_free __attribute__((cleanup(memory_release)))
#define auto_close __attribute__((cleanup(descriptor_close)))
