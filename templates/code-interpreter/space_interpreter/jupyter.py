"""Python kernels: ipykernel, spoken to in Jupyter's protocol over Unix sockets."""

import asyncio
import json
import os
import shutil
import signal
import sys
import sysconfig
import tempfile
import uuid
from asyncio.subprocess import PIPE, Process
from dataclasses import asdict
from typing import Any

import zmq
import zmq.asyncio

from .kernel import Cell, Event, Kernel, Output, error_event, stream_event
from .sandbox import DESCRIPTION

DELIMITER = b"<IDS|MSG>"
# With Unix sockets, a "port" is the end of a file's name.
SHELL_PORT, IOPUB_PORT = 1, 2

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def result_event(bundle: dict[str, Any], is_main: bool) -> Event:
    event = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    # Clients expect a string's text without the quotes of its repr().
    text = event.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        event["text"] = text[1:-1]
    return {"type": "result", "is_main_result": is_main, **event, "extra": extra}


def translate(kind: str, content: dict[str, Any]) -> Event | None:
    match kind:
        case "stream":
            return stream_event(content["name"], content["text"])
        case "execute_result" | "display_data" | "update_display_data":
            return result_event(content["data"], kind == "execute_result")
        case "error":
            return error_event(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None


def installed_packages() -> set[str]:
    """Each with its version."""
    return {name for name in os.listdir(sysconfig.get_path("purelib")) if name.endswith("-info")}


class Zygote:
    """The server's end of zygote.py."""

    def __init__(self, process: Process, packages: set[str]) -> None:
        self._process = process
        self._packages = packages
        self._forked: asyncio.Queue[tuple[int, asyncio.Future[int]] | None] = asyncio.Queue()
        self._exits: dict[int, asyncio.Future[int]] = {}
        self._listener = asyncio.create_task(self._listen())

    @classmethod
    async def start(cls, environment: dict[str, str]) -> "Zygote":
        packages = installed_packages()
        command = (sys.executable, "-m", f"{__package__}.zygote")
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, env=environment
        )
        return cls(process, packages)

    def is_outdated(self) -> bool:
        """Whether a package has been upgraded or removed since it started."""
        return self._listener.done() or not self._packages <= installed_packages()

    def retire(self) -> None:
        """It exits after its last kernel."""
        assert self._process.stdin
        self._process.stdin.close()

    async def fork(self, request: dict[str, Any]) -> tuple[int, asyncio.Future[int]]:
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        if child := await self._forked.get():
            return child
        raise OSError("Python cannot load ipykernel, or cannot fork")

    async def _listen(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            match json.loads(line):
                case {"forked": pid}:
                    self._exits[pid] = asyncio.get_running_loop().create_future()
                    self._forked.put_nowait((pid, self._exits[pid]))
                case {"exited": pid, "status": status}:
                    self._exits.pop(pid).set_result(status)
                case _:
                    self._forked.put_nowait(None)
        # Its kernels die with it.
        self._forked.put_nowait(None)
        for exited in self._exits.values():
            exited.set_result(-signal.SIGKILL)


class PythonKernel(Kernel):
    def __init__(self, pid: int, exited: asyncio.Future[int], zygote: Zygote, folder: str) -> None:
        super().__init__(pid, exited)
        self._zygote = zygote
        self._folder = folder
        self._shell = self._connect(zmq.DEALER, SHELL_PORT)
        self._iopub = self._connect(zmq.SUB, IOPUB_PORT)
        self._iopub.subscribe(b"")
        self._request = ""
        self._output: Output | None = None
        self._idle = asyncio.Event()
        self._listener = asyncio.create_task(self._listen())

    def _connect(self, kind: int, port: int) -> zmq.asyncio.Socket:
        socket = zmq.asyncio.Context.instance().socket(kind)
        socket.linger = 0
        socket.reconnect_ivl = 10
        # What a full queue cannot take is dropped. It is _listen() that bounds this one.
        socket.rcvhwm = 0
        socket.connect(f"ipc://{self._folder}/socket-{port}")
        return socket

    async def _ask(self, kind: str, content: dict[str, Any], metadata: dict[str, Any]) -> None:
        """Unsigned, since only root can reach the sockets."""
        self._request = uuid.uuid4().hex
        self._idle.clear()
        header = {"msg_id": self._request, "msg_type": kind, "session": "", "version": "5.3"}
        parts = [json.dumps(part).encode() for part in (header, {}, metadata, content)]
        await self._shell.send_multipart([DELIMITER, b"", *parts])

    async def _discard_replies(self) -> None:
        while await self._shell.poll(0):
            await self._shell.recv_multipart()

    async def ready(self) -> None:
        # What it publishes before it has our subscription is lost.
        while not self._idle.is_set():
            await self._ask("kernel_info_request", {}, {})
            await self._shell.recv_multipart()
            await asyncio.sleep(0.02)

    async def run(self, cell: Cell, output: Output) -> None:
        content = {"code": cell.code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        self._output = output
        try:
            await self._ask("execute_request", content, asdict(cell) | {"code": None})
            await self._idle.wait()
        finally:
            self._output = None
            self.busy = False
        await self._discard_replies()

    async def _listen(self) -> None:
        """ZeroMQ would not hold a kernel back for a slow client, so a signal does."""
        stopped = False
        while True:
            if stopped and not await self._iopub.poll(0):
                self.signal(signal.SIGCONT)
                stopped = False
            self._receive(await self._iopub.recv_multipart())
            if self._output and self._output.is_congested():
                self.signal(signal.SIGSTOP)
                stopped = True
                await self._output.drained()
            await asyncio.sleep(0)

    def _receive(self, frames: list[bytes]) -> None:
        start = frames.index(DELIMITER) + 2
        header, parent, _, content = (
            json.loads(frame.decode(errors="replace")) for frame in frames[start : start + 4]
        )
        if parent.get("msg_id") != self._request:
            return
        if header["msg_type"] == "execute_input":
            self.busy = True
        elif header["msg_type"] == "status" and content["execution_state"] == "idle":
            self._idle.set()
        elif self._output and (event := translate(header["msg_type"], content)):
            self._output.send(event)

    def is_outdated(self) -> bool:
        return self._zygote.is_outdated()

    def close(self) -> None:
        self._listener.cancel()
        self._shell.close()
        self._iopub.close()
        shutil.rmtree(self._folder, ignore_errors=True)


class PythonLauncher:
    def __init__(self) -> None:
        self._zygote: Zygote | None = None
        self._turn = asyncio.Lock()

    async def __call__(self, cwd: str, environment: dict[str, str]) -> Kernel:
        async with self._turn:
            if not self._zygote or self._zygote.is_outdated():
                if self._zygote:
                    self._zygote.retire()
                self._zygote = await Zygote.start(environment)
            folder = tempfile.mkdtemp(prefix="kernel-", dir=DESCRIPTION.parent)
            options = {"ip": f"{folder}/socket", "shell_port": SHELL_PORT, "iopub_port": IOPUB_PORT}
            request = {"cwd": cwd, "environment": environment, "options": options}
            try:
                return PythonKernel(*await self._zygote.fork(request), self._zygote, folder)
            except OSError:
                os.rmdir(folder)
                raise
