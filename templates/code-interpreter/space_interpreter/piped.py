"""The kernels of bash and JavaScript, whose output is simply that of their process.

Cells go in by a socket, and on it come back lines of JSON: "begun", any events, and "done".
"""

import asyncio
import codecs
import contextlib
import json
import os
import shlex
import socket
from abc import abstractmethod
from dataclasses import asdict
from pathlib import Path
from typing import Self

from .kernel import PIPE_BYTES, Cell, Kernel, Output, stream_event

HERE = Path(__file__).parent
MAX_EVENT_BYTES = 1 << 28


class Pipe:
    """A kernel's stdout or stderr."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ours, self.theirs = os.pipe()
        os.set_blocking(self.ours, False)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.ended = False

    async def readable(self) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self.ours, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self.ours)

    def forward(self, output: Output | None) -> None:
        with contextlib.suppress(BlockingIOError):
            data = b"" if self.ended else os.read(self.ours, PIPE_BYTES)
            self.ended = not data
            if (text := self._decoder.decode(data, self.ended)) and output:
                output.send(stream_event(self.name, text))


class PipedKernel(Kernel):
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        pipes: list[Pipe],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        super().__init__(process.pid, asyncio.create_task(process.wait()))
        self._pipes = pipes
        self._reader = reader
        self._writer = writer
        self._output: Output | None = None
        self._pumps = [asyncio.create_task(self._pump(pipe)) for pipe in pipes]

    @classmethod
    async def launch(cls, command: list[str], cwd: str, environment: dict[str, str]) -> Self:
        """The kernel's end of the socket is its standard input."""
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_EVENT_BYTES)
        pipes = [Pipe("stdout"), Pipe("stderr")]
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=theirs.fileno(),
                stdout=pipes[0].theirs,
                stderr=pipes[1].theirs,
                cwd=cwd,
                env=environment,
                start_new_session=True,
            )
        except OSError:
            writer.close()
            for pipe in pipes:
                os.close(pipe.ours)
            raise
        finally:
            theirs.close()
            for pipe in pipes:
                os.close(pipe.theirs)
        return cls(process, pipes, reader, writer)

    @abstractmethod
    def encode(self, cell: Cell) -> bytes: ...

    async def ready(self) -> None:
        await self._follow()

    async def run(self, cell: Cell, output: Output) -> None:
        self._output = output
        try:
            self._writer.write(self.encode(cell))
            await self._follow()
        finally:
            self._output = None
            self.busy = False

    async def _follow(self) -> None:
        """Up to the next "done". The kernel sends one as it starts."""
        with contextlib.suppress(ConnectionError):
            async for line in self._reader:
                # What the kernel printed before this line is in the pipes by now.
                for pipe in self._pipes:
                    pipe.forward(self._output)
                match json.loads(line):
                    case "begun":
                        self.busy = True
                    case "done" if self.busy or not self._output:
                        return
                    case dict(event) if self.busy and self._output:
                        self._output.send(event)
        await asyncio.Event().wait()

    async def _pump(self, pipe: Pipe) -> None:
        try:
            while not pipe.ended:
                await pipe.readable()
                pipe.forward(self._output)
                if self._output:
                    await self._output.drained()
        finally:
            pipe.ended = True
            os.close(pipe.ours)

    def close(self) -> None:
        self._writer.close()
        for pipe, pump in zip(self._pipes, self._pumps, strict=True):
            pipe.forward(self._output)
            pump.cancel()


class BashKernel(PipedKernel):
    def encode(self, cell: Cell) -> bytes:
        lasting = [f"{name}={value}" for name, value in cell.lasting.items()]
        temporary = [f"{name}={value}" for name, value in cell.temporary.items()]
        begin = shlex.join(["__space_begin", str(int(cell.reseed)), *lasting, "--", *temporary])
        # Not in a function, where what a cell declares would be local.
        source = f"builtin source /dev/fd/63 63<<<{shlex.quote(cell.code)} </dev/null"
        return f"{begin}; {source}\n".encode(errors="replace")


class NodeKernel(PipedKernel):
    def encode(self, cell: Cell) -> bytes:
        return json.dumps(asdict(cell)).encode() + b"\n"

    def interrupt(self) -> None:
        self._writer.write(b'"interrupt"\n')
        # For a child that it waits on.
        super().interrupt()


async def launch_bash(cwd: str, environment: dict[str, str]) -> Kernel:
    command = ["bash", "--noediting", "--rcfile", f"{HERE}/kernel.bash", "-i"]
    return await BashKernel.launch(command, cwd, environment)


async def launch_javascript(cwd: str, environment: dict[str, str], *flags: str) -> Kernel:
    # The checks would end Node.js once a timer's callback has been interrupted.
    options = ["--no-force-async-hooks-checks", "--disable-warning=ExperimentalWarning"]
    command = ["node", *options, f"{HERE}/kernel.cjs", *flags]
    return await NodeKernel.launch(command, cwd, environment)


async def launch_typescript(cwd: str, environment: dict[str, str]) -> Kernel:
    return await launch_javascript(cwd, environment, "--typescript")
