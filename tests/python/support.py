"""Small tools for tests."""

import time

from blocking import Blocking

# It only ends a hang.
WAIT_SECONDS = 90


def until(check):
    """Returns the first true result of `check`."""
    deadline = time.monotonic() + WAIT_SECONDS
    while not (result := check()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def sh(sandbox, command, **options):
    """The output of a command that must succeed, without its last newline."""
    return sandbox.commands.run(command, timeout=0, **options).stdout.removesuffix("\n")


def background(sandbox, command, **options):
    return sandbox.commands.run(command, background=True, timeout=0, **options)


def is_async(sandbox):
    return isinstance(sandbox, Blocking)
