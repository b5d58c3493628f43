"""ipykernel, with variables for one cell, reseeding, and E2B's result formats."""

import codecs
import contextlib
import os
import random
import select
import ssl
import sys
import threading
from collections.abc import Iterator
from typing import Any

import zmq
from ipykernel.iostream import OutStream
from ipykernel.ipkernel import IPythonKernel
from ipykernel.kernelapp import IPKernelApp
from traitlets.config import Config

from . import formats
from .kernel import PIPE_BYTES

# Matplotlib reads it as it is imported, which the zygote does.
os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")
# Nothing can attach a debugger, and it would take a third of the time to load ipykernel.
sys.modules["debugpy"] = None  # type: ignore[assignment]
import ipykernel.debugger  # noqa: E402, F401

del sys.modules["debugpy"]


def reseed() -> None:
    random.seed()
    ssl.RAND_add(os.urandom(32), 32)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()


@contextlib.contextmanager
def borrowed(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Stream(OutStream):
    """ipykernel's own may publish what a child process printed only after the cell has ended."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self._forwarding = threading.Lock()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        super().__init__(*arguments, **options)

    def _watch_pipe_fd(self) -> None:
        os.set_blocking(self._fid, False)
        while select.select([self._fid], [], []) and self.catch_up():
            pass

    def catch_up(self) -> bool:
        """False once the pipe has ended."""
        with self._forwarding, contextlib.suppress(BlockingIOError):
            data = os.read(self._fid, PIPE_BYTES)
            self.write(self._decoder.decode(data))
            return bool(data)
        return True


class Kernel(IPythonKernel):
    async def execute_request(self, stream: Any, ident: Any, parent: dict[str, Any]) -> None:
        """The metadata is a Cell."""
        cell = parent["metadata"]
        os.environ.update(cell["lasting"])
        if cell["reseed"]:
            reseed()
        with borrowed(cell["temporary"]):
            await super().execute_request(stream, ident, parent)


class Application(IPKernelApp):
    def init_iopub(self, context: zmq.Context[Any]) -> None:
        # By default, what is published while a thousand messages wait is dropped.
        context.setsockopt(zmq.SNDHWM, 0)
        super().init_iopub(context)

    def log_connection_info(self) -> None:
        """Nobody is there to read it."""


def run(options: dict[str, Any]) -> None:
    """`options` say where it listens."""
    config = Config()
    config.Session.key = b""
    config.HistoryManager.enabled = False
    config.InteractiveShell.colors = "nocolor"
    config.PlainTextFormatter.max_seq_length = 0

    sys.argv = ["ipykernel_launcher.py"]
    application = Application.instance(
        config=config,
        kernel_class=Kernel,
        outstream_class=f"{__name__}.Stream",
        log_level="ERROR",
        transport="ipc",
        connection_file=f"{options['ip']}.json",
        stdin_port=3,
        control_port=4,
        hb_port=5,
        **options,
    )
    application.initialize([])
    for stream in (sys.stdout, sys.stderr):
        assert isinstance(stream, Stream)
        application.shell.events.register("post_execute", stream.catch_up)
    formats.install(application.shell)
    reseed()
    application.start()
