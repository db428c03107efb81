"""Runs the HTTP server, on an event loop in a thread of its own."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from aiohttp import web

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.api import MAX_CALLS_AT_ONCE, Api
from agentfense_server.config import Server
from agentfense_server.rest.handlers import Handlers


@contextmanager
def serving_rest(settings: Server, api: Api) -> Iterator[str]:
    """Yields the address, with the port that was chosen if it was 0."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="rest")

    def run(coroutine: Coroutine[Any, Any, Any]) -> None:
        asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    with ExitStack() as parts:
        thread.start()
        parts.callback(loop.close)
        parts.callback(thread.join)
        parts.callback(loop.call_soon_threadsafe, loop.stop)
        threads = parts.enter_context(ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "rest-call"))
        application = Handlers(api, threads, settings).application()
        runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=2)
        run(runner.setup())
        parts.callback(lambda: run(runner.cleanup()))
        host, _, port = settings.http_addr.rpartition(":")
        try:
            run(web.TCPSite(runner, host.strip("[]"), int(port)).start())
        except OSError as error:
            raise InvalidConfigurationError(
                f"Cannot listen on {settings.http_addr}: {error.strerror}",
                hint="Stop the program that has that port, or pass --http-addr.",
            ) from None
        yield f"{host}:{runner.addresses[0][1]}"
