/* /bin/true in a container on the base template's files, read-only and with no network. */
#pragma once

#include <glib.h>
#include <stdbool.h>

#include "bench/figure.h"

typedef enum {
    CONTAINER_RUNC,
    CONTAINER_GVISOR,
} ContainerRuntime;

/* Fails, naming the package, unless the runtime is installed. */
bool container_check(ContainerRuntime runtime, GError **error);

/* Adds the times of `count` runs. The base image must be in the cache. */
bool container_measure(ContainerRuntime runtime, size_t count, Samples *times, GError **error);
