"""The HTTP API. The host has checked the access token, and never lets it into a guest."""

import asyncio
import contextlib
import json
import os
from typing import Any

from tornado.http1connection import HTTP1Connection
from tornado.httpserver import HTTPServer
from tornado.iostream import StreamClosedError
from tornado.web import Application, HTTPError, RequestHandler

from . import piped
from .context import Context, KernelDied, Launcher
from .jupyter import PythonLauncher
from .kernel import Event
from .sandbox import Sandbox

PORT = 49999
DEFAULT_FOLDER = "/home/user"
ALIASES = {"js": "javascript", "ts": "typescript"}
MAX_CONTEXTS = 64
MAX_REQUEST_BYTES = 64 << 20
KEEPALIVE_SECONDS = 5


class Refusal(HTTPError):
    """Every SDK shows the text of a 404; those before 2.9 show none of a 400."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.text = text


class Contexts:
    def __init__(self, launchers: dict[str, Launcher]) -> None:
        self._launchers = launchers
        self.by_id: dict[str, Context] = {}
        self._defaults: dict[str, Context] = {}

    def _language(self, name: str | None) -> str:
        language = (name or "python").strip().lower()
        language = ALIASES.get(language, language)
        if language not in self._launchers:
            known = ", ".join(self._launchers)
            raise Refusal(404, f'the language "{name}" is not supported; use one of {known}')
        return language

    def add(self, name: str | None, cwd: str) -> Context:
        language = self._language(name)
        if len(self.by_id) >= MAX_CONTEXTS:
            raise Refusal(409, f"a sandbox has at most {MAX_CONTEXTS} contexts; remove one")
        context = Context(language, cwd, self._launchers[language])
        self.by_id[context.id] = context
        return context

    def default(self, name: str | None) -> Context:
        language = self._language(name)
        if language not in self._defaults or self._defaults[language].id not in self.by_id:
            self._defaults[language] = self.add(language, DEFAULT_FOLDER)
        return self._defaults[language]

    def find(self, context_id: str) -> Context:
        if context_id not in self.by_id:
            raise Refusal(404, f"the context {context_id} was not found")
        return self.by_id[context_id]

    async def remove(self, context: Context) -> None:
        self.by_id.pop(context.id, None)
        await context.stop(for_good=True)


class Handler(RequestHandler):
    def initialize(self, contexts: Contexts) -> None:
        self.contexts = contexts

    def set_default_headers(self) -> None:
        # No cookie grants anything here, so any page may call, as it may call the sandbox's API.
        for name in ("Origin", "Methods", "Headers"):
            self.set_header(f"Access-Control-Allow-{name}", "*")

    def options(self, *_: str) -> None:
        self.set_status(204)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details["exc_info"][1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        text = error.text if isinstance(error, Refusal) else str(error)
        self.finish(text.encode(errors="replace"))

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def fields(self, **kinds: type) -> dict[str, Any]:
        """The body's fields, each of its kind or None."""
        try:
            body = json.loads(self.request.body or b"{}")
        except ValueError as error:
            raise Refusal(400, f"the body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise Refusal(400, "the body must be a JSON object")
        for name, value in body.items():
            if value is not None and name not in kinds:
                raise Refusal(400, f'the field "{name}" is not supported')
            if value is not None and not isinstance(value, kinds[name]):
                raise Refusal(400, f"{name} must be {'text' if kinds[name] is str else 'a map'}")
        return {name: body.get(name) for name in kinds}

    async def start(self, context: Context) -> None:
        try:
            await context.start()
        except (OSError, KernelDied) as error:
            raise Refusal(500, f"cannot start a kernel: {error}") from None


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


class ContextList(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in self.contexts.by_id.values()])

    async def post(self) -> None:
        fields = self.fields(language=str, cwd=str)
        cwd = os.path.join(DEFAULT_FOLDER, fields["cwd"]) if fields["cwd"] else DEFAULT_FOLDER
        if not os.path.isdir(cwd):
            raise Refusal(404, f"the folder {cwd} was not found")
        context = self.contexts.add(fields["language"], cwd)
        try:
            await self.start(context)
        except Refusal:
            await self.contexts.remove(context)
            raise
        self.reply(context.describe())


class OneContext(Handler):
    async def delete(self, context_id: str) -> None:
        await self.contexts.remove(self.contexts.find(context_id))
        self.reply(None)


class Restart(Handler):
    async def post(self, context_id: str) -> None:
        context = self.contexts.find(context_id)
        await context.stop()
        await self.start(context)
        self.reply(None)


class Execute(Handler):
    """The cell's Output too."""

    def initialize(self, contexts: Contexts) -> None:
        super().initialize(contexts)
        assert isinstance(self.request.connection, HTTP1Connection)
        self.stream = self.request.connection.stream
        self.stream.set_nodelay(True)
        self.gone = asyncio.Event()

    def on_connection_close(self) -> None:
        self.gone.set()

    def send(self, event: Event) -> None:
        if not self.stream.closed():
            self.write(json.dumps(event) + "\n")
            self.flush()

    def is_congested(self) -> bool:
        return not self.stream.closed() and self.stream.writing()

    async def drained(self) -> None:
        if self.is_congested():
            with contextlib.suppress(StreamClosedError):
                await self.stream.write(b"")

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_SECONDS)
            if not self.is_congested():
                self.send({"type": "keepalive"})

    async def post(self) -> None:
        fields = self.fields(code=str, context_id=str, language=str, env_vars=dict)
        if fields["code"] is None:
            raise Refusal(400, "code is missing")
        if fields["context_id"] and fields["language"]:
            raise Refusal(400, "give context_id or language, not both")
        variables = checked_variables(fields["env_vars"] or {})
        if fields["context_id"]:
            context = self.contexts.find(fields["context_id"])
        else:
            context = self.contexts.default(fields["language"])

        # The SDKs time the wait for the head as a request, and the rest as the execution.
        self.set_header("Content-Type", "application/x-ndjson")
        self.flush()
        keepalive = asyncio.create_task(self.keep_alive())
        try:
            await context.execute(fields["code"], variables, self, self.gone)
        finally:
            keepalive.cancel()
        self.write(json.dumps({"type": "end_of_execution"}) + "\n")


def checked_variables(variables: dict[str, Any]) -> dict[str, str]:
    for name, value in variables.items():
        with contextlib.suppress(UnicodeError):
            if name and "=" not in name and isinstance(value, str):
                if b"\0" not in (name + value).encode():
                    continue
        raise Refusal(400, f'the variable "{name}" needs a name without "=", and text without NUL')
    return variables


async def serve() -> None:
    Sandbox.subscribe()
    contexts = Contexts(
        {
            "python": PythonLauncher(),
            "javascript": piped.launch_javascript,
            "typescript": piped.launch_typescript,
            "bash": piped.launch_bash,
        }
    )
    await contexts.default("python").start()
    # Node.js starts only when needed: in a snapshot, all sandboxes would share its OpenSSL's seed.
    contexts.default("javascript")

    routes: dict[str, type[Handler]] = {
        "/health": Health,
        "/execute": Execute,
        "/contexts": ContextList,
        "/contexts/([^/]+)": OneContext,
        "/contexts/([^/]+)/restart": Restart,
    }
    application = Application(
        [(path, handler, {"contexts": contexts}) for path, handler in routes.items()],
        log_function=lambda handler: None,
    )
    server = HTTPServer(
        application, max_body_size=MAX_REQUEST_BYTES, max_buffer_size=MAX_REQUEST_BYTES
    )
    server.listen(PORT, "127.0.0.1")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
