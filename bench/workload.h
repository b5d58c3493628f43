/* What runs in a sandbox and in stock QEMU alike. Commands go to `bash -l -c`. */
#pragma once

#define ECHO_COMMAND "echo ready"
#define ECHO_OUTPUT "ready\n"

#define TRANSFER_MIB 256
#define TRANSFER_SAMPLES 3

#define WRITTEN_MIB 10
#define LARGE_WRITTEN_MIB 1024
/* Half of a guest's memory can go to /dev/shm. */
#define LARGE_MEMORY_MIB 2560

#define WRITTEN_FILE "/dev/shm/written"
/* A format, for a number of MiB: overwrites that much memory with bytes that do not compress. */
#define WRITE_COMMAND                                                                     \
    "dd if=/dev/urandom of=" WRITTEN_FILE " bs=1M count=%u iflag=fullblock conv=notrunc " \
    "status=none"
