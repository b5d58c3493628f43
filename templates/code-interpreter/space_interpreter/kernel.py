"""What a context needs of a kernel, in any language."""

import asyncio
import contextlib
import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from signal import SIGINT
from typing import Any, Protocol

PIPE_BYTES = 1 << 16
"""All that a pipe holds."""

Event = dict[str, Any]
"""One line of the reply to /execute."""


@dataclass(frozen=True)
class Cell:
    code: str
    lasting: dict[str, str] = field(default_factory=dict)
    """Variables to set for good."""
    temporary: dict[str, str] = field(default_factory=dict)
    """Variables to set for this cell."""
    reseed: bool = False


class Output(Protocol):
    """Where a cell's events go."""

    def send(self, event: Event) -> None: ...

    def is_congested(self) -> bool: ...

    async def drained(self) -> None:
        """Returns once the client has taken all that was sent, or has gone."""


class Kernel(ABC):
    """The leader of a process group. Between cells, what it prints is dropped."""

    def __init__(self, pid: int, exited: asyncio.Future[int]) -> None:
        self.pid = pid
        self.exited = exited
        """Gives the exit status, or a signal's negated number."""
        self.busy = False
        """Whether a cell has begun, so that it can be interrupted."""

    @abstractmethod
    async def ready(self) -> None:
        """Returns once it takes cells. Like run(), it may hang if the kernel dies."""

    @abstractmethod
    async def run(self, cell: Cell, output: Output) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Frees all that leads to a kernel that has exited."""

    def is_outdated(self) -> bool:
        """Whether a new kernel would load other code than this one has."""
        return False

    def interrupt(self) -> None:
        self.signal(SIGINT)

    def signal(self, number: int) -> None:
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)


def error_event(name: str, value: str, traceback: str = "") -> Event:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def stream_event(name: str, text: str) -> Event:
    return {"type": name, "text": text, "timestamp": time.time_ns()}
