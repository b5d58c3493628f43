/*
 * The IDs of requests that must not run twice: all that are under way, and the latest that have
 * ended, with their replies. Every function does nothing for the ID 0.
 */
#pragma once

#include "base/buffer.h"
#include "base/status.h"

#define LEDGER_MAX_REPLIES 8192
#define LEDGER_MAX_BYTES (2 * MIB)

typedef struct {
    uint8_t op;
    /* At most one is set: the call while it runs, or the feed that it left behind. */
    struct Call *call;
    struct Feed *feed;
    /* Otherwise, how it ended. */
    Status status;
    Bytes reply;
} LedgerEntry;

/* NULL if the ID is new. Valid until the next change. */
const LedgerEntry *ledger_find(uint64_t id);
/* Adds the entry, with a copy of its reply, in place of any that the ID had. */
void ledger_record(uint64_t id, LedgerEntry entry);
/* For a request that had no effect, and so may come again. */
void ledger_erase(uint64_t id);
