"""Which sandbox this is. The server outlives that: it wakes in every sandbox and fork."""

import os
from dataclasses import dataclass
from pathlib import Path

# The guest daemon fills it, if it exists, before any process runs in a new execution.
DESCRIPTION = Path("/run/space/sandbox")


@dataclass(frozen=True)
class Sandbox:
    id: str
    variables: dict[str, str]

    @staticmethod
    def subscribe() -> None:
        DESCRIPTION.parent.mkdir(exist_ok=True)
        os.close(os.open(DESCRIPTION, os.O_CREAT, 0o600))

    @staticmethod
    def current() -> "Sandbox":
        """Empty while the template is being built."""
        name, *entries = os.fsdecode(DESCRIPTION.read_bytes()).removesuffix("\0").split("\0")
        pairs = (entry.partition("=") for entry in entries)
        return Sandbox(name, {key: value for key, _, value in pairs})

    def environment(self) -> dict[str, str]:
        """For a new kernel."""
        return {**os.environ, **self.variables}
