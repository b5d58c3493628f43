/* The sandbox's limits, which all its connections share. */
#pragma once

#include "wire/egress_rules.h"

typedef enum {
    FROM_GUEST,
    TO_GUEST,
    DIRECTION_COUNT,
} Direction;

/* At the limit it fails, and audits that. */
bool quota_take_connection(const Destination *destination, EgressProtocol protocol);
void quota_return_connection(void);

/* Counts bytes that have passed. Returns the milliseconds until more may. */
uint64_t quota_spend(Direction direction, size_t size);
