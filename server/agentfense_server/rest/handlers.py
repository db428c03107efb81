"""Carries HTTP requests to the API, whose handlers block and so run in threads."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiohttp import web
from google.protobuf.descriptor import MethodDescriptor
from grpc import StatusCode
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from agentfense_proto import errors
from agentfense_proto.codebase_pb2 import UploadChunk
from agentfense_proto.methods import METHODS
from agentfense_proto.tree_chunks import PART_BYTES
from agentfense_server.access.door import Peer, parsed_address
from agentfense_server.config import Server
from agentfense_server.context import CallContext
from agentfense_server.rest import openapi
from agentfense_server.rest.browsers import refuse_web_pages
from agentfense_server.rest.routes import (
    DIFF_PATH,
    FILE_PATH,
    Route,
    annotated_routes,
    as_json,
    request_message,
)
from agentfense_server.serving.api import MAX_REQUEST_BYTES, Api, as_sandbox_error
from agentfense_server.store.incoming_file import UNKNOWN_SIZE

_UPLOAD = METHODS["UploadFiles"]
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.FAILED_PRECONDITION: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNIMPLEMENTED: 501,
    StatusCode.DEADLINE_EXCEEDED: 504,
}
# What a sandbox wrote must never run as a page.
_INERT = {
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "sandbox",
    "Content-Disposition": "attachment",
}


class _Call:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: list[Callable[[], None]] | None = []

    def add_callback(self, callback: Callable[[], None]) -> bool:
        with self._lock:
            if self._callbacks is not None:
                self._callbacks.append(callback)
            return self._callbacks is not None

    def cancel(self) -> None:
        with self._lock:
            callbacks, self._callbacks = self._callbacks, None
        for callback in callbacks or ():
            callback()


@contextmanager
def _call() -> Iterator[_Call]:
    """It ends with the handler, which aiohttp cancels when the client goes away."""
    call = _Call()
    try:
        yield call
    finally:
        call.cancel()


class Handlers:
    def __init__(self, api: Api, threads: Executor, settings: Server) -> None:
        self._api, self._threads, self._settings = api, threads, settings

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REQUEST_BYTES, middlewares=[self._guarded])
        routes, add = annotated_routes(), application.router.add_route
        for route in routes:
            add(route.verb, route.path, partial(self._annotated, route), name=route.method.name)
        file_path = FILE_PATH.replace("{file_path}", r"{file_path:[\s\S]+}")
        add("GET", file_path, partial(self._download, METHODS["DownloadFile"]))
        add("GET", DIFF_PATH, partial(self._download, METHODS["Diff"]))
        for verb in ("PUT", "POST"):
            add(verb, file_path, self._upload)
        add("GET", "/metrics", self._metrics)
        add("GET", "/health", partial(_constant, {"status": "ok"}))
        add("GET", "/openapi.json", partial(_constant, openapi.document(routes, _UPLOAD.output_type)))
        return application

    @web.middleware
    async def _guarded(
        self, request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        try:
            refuse_web_pages(request.headers, self._settings.allowed_hosts, is_tls=request.secure)
            return await handler(request)
        except web.HTTPRequestEntityTooLarge as refusal:
            return _error_response(
                errors.ResourceLimitExceededError("message_size", str(MAX_REQUEST_BYTES)), refusal.status
            )
        except web.HTTPException as refusal:
            message, hint = (
                f"There is no route {request.method} {request.path[:200]}",
                "/openapi.json lists them.",
            )
            return _error_response(errors.UnsupportedCallError(message, hint=hint), refusal.status)
        except Exception as error:
            return _error_response(as_sandbox_error(f"{request.method} {request.path[:200]!r}", error))

    def _admit(self, name: str, request: web.Request) -> CallContext:
        if request.transport is None:
            raise errors.AccessDeniedError("The caller has gone")
        ask = request.transport.get_extra_info
        peer, own = (parsed_address(*ask(end)[:2]) for end in ("peername", "sockname"))
        subject = dict(pair for part in (ask("peercert") or {}).get("subject", ()) for pair in part)
        token = request.headers.get("Authorization", "")
        return self._api.admit(
            name,
            Peer(
                peer,
                own if own[0].is_loopback else None,
                request.secure,
                token,
                subject.get("commonName", ""),
            ),
        )

    async def _metrics(self, request: web.Request) -> web.Response:
        self._admit("Metrics", request)
        return web.Response(
            body=await self._in_thread(generate_latest), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    async def _in_thread(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    async def _annotated(self, route: Route, request: web.Request) -> web.Response:
        admitted = self._admit(route.method.name, request)
        body = await request.read() if route.has_body else b""

        def work() -> web.Response:
            message = request_message(route.method, body, request.query, request.match_info)
            return web.json_response(as_json(self._api.respond(route.method, message, call, admitted)))

        with _call() as call:
            response: web.Response = await self._in_thread(work)
        return response

    async def _download(self, method: MethodDescriptor, request: web.Request) -> web.StreamResponse:
        admitted = self._admit(method.name, request)
        message = request_message(method, b"", request.query, request.match_info)
        with _call() as call:
            chunks = self._api.respond_in_stream(method, message, call, admitted)
            response = web.StreamResponse(headers={"Content-Type": "application/octet-stream", **_INERT})
            chunk = await self._in_thread(lambda: next(chunks, None))
            try:
                await response.prepare(request)
                while chunk is not None:
                    await response.write(chunk.data)
                    chunk = await self._in_thread(lambda: next(chunks, None))
            except Exception:  # Too late for an error's body, and a short file must not look whole.
                if request.transport:
                    request.transport.abort()
        return response

    async def _upload(self, request: web.Request) -> web.Response:
        admitted, loop = self._admit(_UPLOAD.name, request), asyncio.get_running_loop()
        is_as_sent = request.content_length is not None and "Content-Encoding" not in request.headers
        size = request.content_length if is_as_sent else UNKNOWN_SIZE
        first = UploadChunk(metadata={**request.match_info, "total_size": size})

        def chunks() -> Iterator[UploadChunk]:
            yield first
            try:
                while data := asyncio.run_coroutine_threadsafe(
                    request.content.read(PART_BYTES), loop
                ).result():
                    yield UploadChunk(data=data)
            except Exception as error:
                raise errors.UploadError(
                    first.metadata.file_path, first.metadata.codebase_id, "It broke off."
                ) from error

        with _call() as call:
            return web.json_response(
                as_json(await self._in_thread(lambda: self._api.respond(_UPLOAD, chunks(), call, admitted)))
            )


async def _constant(value: object, _: web.Request) -> web.Response:
    return web.json_response(value)


def _error_response(error: errors.SandboxError, status: int | None = None) -> web.Response:
    return web.json_response(error.as_json(), status=status or _HTTP_STATUS.get(error.status, 500))
