/* One run of a sandbox. Each start, restore, rollback or move is a new one. Needs only libc. */
#pragma once

#include "wire/message.h"

/* Holds any ID of a sandbox, node, tenant, template, runtime or jail. */
#define NAME_SIZE 64

typedef struct {
    char sandbox[NAME_SIZE];
    uint64_t generation; /* advances by compare-and-swap in the database */
    char node[NAME_SIZE];
    char substrate[NAME_SIZE]; /* SUBSTRATE_HOST, or what tells one pod from the next */
    uint64_t activation;       /* one attempt to bring the generation up */
} Execution;

#define SUBSTRATE_HOST "host"

/* For the schema of a struct that holds an Execution named `execution`. */
#define EXECUTION_FIELDS(type)                                         \
    FIELD(type, execution.sandbox), FIELD(type, execution.generation), \
        FIELD(type, execution.node), FIELD(type, execution.substrate), \
        FIELD(type, execution.activation)

bool execution_equal(const Execution *a, const Execution *b);

/* Whether `name` fits NAME_SIZE and is [a-z0-9][a-z0-9-]*, and so is safe in a path. */
bool name_is_valid(const char *name);
