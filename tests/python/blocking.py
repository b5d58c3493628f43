"""Gives the asynchronous SDK a blocking face, so that one test serves both SDKs."""

import asyncio
import inspect
import threading

_loop = asyncio.new_event_loop()
threading.Thread(target=_loop.run_forever, daemon=True).start()


def _finish(result):
    async def wait():
        return await result

    if inspect.isawaitable(result):
        return asyncio.run_coroutine_threadsafe(wait(), _loop).result()
    return result


def _wrap(value):
    is_asynchronous = type(value).__module__.startswith("e2b.sandbox_async")
    return Blocking(value) if is_asynchronous or hasattr(value, "__aiter__") else value


class Blocking:
    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        value = getattr(self._target, name)
        if not callable(value):
            return _wrap(value)
        return lambda *args, **options: _wrap(_finish(value(*args, **options)))

    def __iter__(self):
        items = aiter(self._target)
        while (item := _finish(anext(items, None))) is not None:
            yield item
