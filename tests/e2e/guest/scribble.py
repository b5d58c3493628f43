"""Does the same random things to a file in each of two folders, and compares them as it goes."""

import mmap
import os
import random
import sys

SPAN = 3 << 20
chance = random.Random(1)
noise = chance.randbytes(1 << 16) * 24
paths = [f"{folder}/scribbled" for folder in sys.argv[1:]]
files = [os.open(path, os.O_RDWR | os.O_CREAT) for path in paths]

for step in range(80):
    action = chance.choice(["write", "write", "read", "truncate", "append", "map", "reopen"])
    offset = chance.choice([chance.randrange(SPAN), chance.randrange(3) << 20])
    data = noise[step:][: chance.choice([1, 5000, 70_000, (1 << 20) + 1])]
    seen = []
    for index, file in enumerate(files):
        if action == "write":
            os.pwrite(file, data, offset)
        elif action == "read":
            seen.append((os.pread(file, len(data), offset), os.fstat(file).st_size))
        elif action == "truncate":
            os.ftruncate(file, offset)
        elif action == "append":
            with open(paths[index], "ab") as appended:
                appended.write(data)
        elif action == "map" and os.fstat(file).st_size >= offset + len(data):
            with mmap.mmap(file, 0) as mapped:
                mapped[offset : offset + len(data)] = data
                mapped.flush()
        elif action == "reopen":
            os.close(file)
            files[index] = os.open(paths[index], os.O_RDWR)
    assert not seen or seen[0] == seen[1], f"step {step}"
