"""Runs the HTTP server, on an event loop in a thread of its own."""

import asyncio
import ssl
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from aiohttp import web

from agentfense_server.config import Server
from agentfense_server.rest.handlers import Handlers
from agentfense_server.serving.api import MAX_CALLS_AT_ONCE, Api
from agentfense_server.serving.listening import Listening, cannot_listen


@contextmanager
def serving_rest(
    address: str, settings: Server, api: Api, tls: ssl.SSLContext | None = None
) -> Iterator[str]:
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
        listening = Listening.on(address)
        port = listening.port
        try:
            for host in (
                {"::": ("0.0.0.0", "::")}.get(listening.other, (listening.other,))
                if listening.other
                else listening.loopback
            ):
                run(web.TCPSite(runner, host, port, ssl_context=tls).start())
                port = runner.addresses[0][1]
        except OSError:
            raise cannot_listen(address) from None
        yield f"{address.rpartition(':')[0] or 'localhost'}:{port}"
