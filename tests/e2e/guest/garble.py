"""As root in a guest: writes random bytes into the daemon's channel until it is killed."""

import ctypes
import glob
import os
import select

PIDFD_GETFD = 438

link = next(
    path
    for path in glob.glob("/proc/[0-9]*/fd/*")
    if os.path.exists(path) and "/vport" in os.readlink(path)
)
_, _, pid, _, number = link.split("/")
# The port can be opened only once, so borrow the daemon's descriptor.
channel = ctypes.CDLL(None).syscall(PIDFD_GETFD, os.pidfd_open(int(pid)), int(number), 0)
assert channel >= 0

print("ready", flush=True)
input()
while True:
    select.select([], [channel], [])
    try:
        os.write(channel, os.urandom(4096))
    except BlockingIOError:
        pass
