/* A guest's daemon on the bare channel, with no bridge and no event loop. Every call blocks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct StockGuest StockGuest;

/* Takes `fd`, a socket whose other end is QEMU's. */
StockGuest *stock_guest_new(int fd);
void stock_guest_free(StockGuest *guest);

/* Sends `up` bytes and receives `down` bytes. With neither, it is one round trip. */
bool stock_guest_ping(StockGuest *guest, uint64_t up, uint64_t down, GError **error);

/* Lets the guest run commands. After a `rehearsal` it can still be quiesced and saved. */
bool stock_guest_activate(StockGuest *guest, bool rehearsal, GError **error);
bool stock_guest_quiesce(StockGuest *guest, GError **error);

/* The command must succeed, and print `expected` unless that is NULL. */
bool stock_guest_run(StockGuest *guest, const char *command, const char *expected, GError **error);
