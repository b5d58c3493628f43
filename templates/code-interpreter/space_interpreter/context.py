"""A context: a language, a folder and the state that its cells have built up."""

import asyncio
import signal
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from .kernel import Cell, Kernel, Output, error_event
from .sandbox import Sandbox

Launcher = Callable[[str, dict[str, str]], Awaitable[Kernel]]
"""Starts a kernel in a folder, with an environment."""

INTERRUPT_SECONDS = 3


class KernelDied(Exception):
    def __init__(self, status: int) -> None:
        cause = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
        super().__init__(f"the kernel {cause}{hint}; the next cell starts with a new one")


class Context:
    """Its kernel starts when first needed."""

    def __init__(self, language: str, cwd: str, launch: Launcher) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._launch = launch
        self._turn = asyncio.Lock()
        self._kernel: Kernel | None = None
        self._sandbox = Sandbox("", {})
        """As the kernel last saw it."""
        self._count = 0
        self._removed = False
        self._stopped: Kernel | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self) -> None:
        async with self._turn:
            await self._running_kernel()

    async def stop(self, *, for_good: bool = False) -> None:
        """Ends the kernel, its processes and the cell that it runs."""
        self._removed |= for_good
        if kernel := self._kernel:
            self._stopped = kernel
            kernel.signal(signal.SIGKILL)
            await asyncio.wait([kernel.exited])

    async def execute(
        self, code: str, variables: dict[str, str], output: Output, gone: asyncio.Event
    ) -> None:
        """Waits its turn. Once the client is `gone` the cell is interrupted, or never begins."""
        async with self._turn:
            try:
                kernel = await self._running_kernel()
                if gone.is_set():
                    return
                self._count += 1
                output.send({"type": "number_of_executions", "execution_count": self._count})
                await self._run(kernel, self._cell(code, variables), output, gone)
            except KernelDied as death:
                if self._stopped is self._kernel:
                    output.send(error_event("ContextStopped", "it was restarted or removed"))
                else:
                    output.send(error_event("KernelDied", str(death)))
            except OSError as error:
                output.send(error_event("KernelError", f"cannot start a kernel: {error}"))

    def _cell(self, code: str, variables: dict[str, str]) -> Cell:
        before, now = self._sandbox, Sandbox.current()
        self._sandbox = now
        changed = dict(now.variables.items() - before.variables.items())
        return Cell(code, changed, variables, reseed=now.id != before.id)

    async def _running_kernel(self) -> Kernel:
        # Before its first cell, a kernel has no state to lose.
        if self._kernel and self._count == 0 and self._kernel.is_outdated():
            await self.stop()
        if self._kernel and not self._kernel.exited.done():
            return self._kernel
        if self._removed:
            raise OSError("the context was removed")

        self._sandbox = Sandbox.current()
        self._kernel = kernel = await self._launch(self.cwd, self._sandbox.environment())
        self._count = 0
        kernel.exited.add_done_callback(lambda _: kernel.close())
        if self._removed:
            await self.stop()
        await _while_alive(kernel, kernel.ready())
        return kernel

    @staticmethod
    async def _run(kernel: Kernel, cell: Cell, output: Output, gone: asyncio.Event) -> None:
        interrupter = asyncio.create_task(_interrupt_when(gone, kernel))
        try:
            await _while_alive(kernel, kernel.run(cell, output))
        finally:
            interrupter.cancel()


async def _while_alive(kernel: Kernel, work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    either: list[asyncio.Future[Any]] = [task, kernel.exited]
    await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
    if not task.done() or task.cancelled():
        task.cancel()
        raise KernelDied(kernel.exited.result())
    task.result()


async def _interrupt_when(gone: asyncio.Event, kernel: Kernel) -> None:
    """Again and again, since code may swallow one. It never kills: that would lose the state."""
    await gone.wait()
    while not kernel.busy:
        await asyncio.sleep(0.01)
    while True:
        kernel.interrupt()
        await asyncio.sleep(INTERRUPT_SECONDS)
