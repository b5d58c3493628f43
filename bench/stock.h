/*
 * Stock QEMU: an installation's runtime and guest, used as QEMU's manual would have it. Memory is
 * anonymous, and a snapshot is a migration to a file. Its files have no names, so none stays.
 */
#pragma once

#include "bench/child.h"
#include "bench/monitor.h"
#include "bench/stock_guest.h"
#include "cli/installation.h"

typedef struct Stock Stock;

/* Boots the guest, warms it like the base template, and saves it. Borrows `installation`. */
Stock *stock_new(const Installation *installation, GError **error);
void stock_free(Stock *stock);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stock, stock_free)

typedef struct {
    const Stock *stock;
    Child *qemu;
    Monitor *monitor;
    StockGuest *guest;
} StockVm;

/*
 * From any thread: starts a VM from the saved file, and returns once its guest has answered. All
 * share one disk, so none may write to it.
 */
StockVm *stock_restore(const Stock *stock, GError **error);
/* The same with QEMU's user networking, in which the gateway's address is the host's loopback. */
StockVm *stock_restore_networked(const Stock *stock, GError **error);
void stock_vm_free(StockVm *vm);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(StockVm, stock_vm_free)

typedef struct {
    double frozen_ms, durable_ms;
} StockSave;

/* Saves the VM to a new file on the installation's file system, and drops that. */
bool stock_save(StockVm *vm, StockSave *times, GError **error);
