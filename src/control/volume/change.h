/* One change to a volume: it happens in turn with all others, once, and as a rule as a whole. */
#pragma once

#include "control/transaction.h"
#include "control/volume/volume.h"

typedef struct {
    Volume volume; /* as it is to be */
    const VolumeRequest *request;
    const char *sandbox; /* that asks, or NULL */
    int64_t now_ns;
    Transaction transaction;
    uint64_t subject; /* the inode that the reply describes, if any */
    bool made;        /* false if a guest had asked for it before */
    bool unfinished;  /* the step has done only a part, and is to run again once that is stored */
} Change;

void change_clear(Change *change);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Change, change_clear)

/* Reads, and adds to the transaction, whose effects it does not see. It may be run again. */
typedef bool ChangeStep(Change *change, void *data, GError **error);

/* `change` has only its request and sandbox set. */
bool change_make(Change *change, ChangeStep *step, void *data, GError **error);

/* Adds a statement whose first parameter is the volume's ID. */
#define CHANGE_ADD(change, sql, ...)        \
    transaction_add(&(change)->transaction, \
                    DB_STATEMENT(sql, DB_TEXT_OF((change)->volume.id), __VA_ARGS__))

static inline int64_t change_time_ms(const Change *change)
{
    return change->now_ns / 1000000;
}

/* The first column of the first row; `*number` stays as it is if there is none. */
bool select_number(DbStatement statement, uint64_t *number, GError **error);
