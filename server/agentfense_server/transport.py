"""Serves services over gRPC, and turns each failure into a status. No handler picks a status code."""

import errno
import logging
import os
import secrets
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn, Protocol

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_status import rpc_status

from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import InvalidConfigurationError, ResourceLimitExceededError, SandboxError
from agentfense_proto.methods import call_kind
from agentfense_proto.pool import POOL, adopt

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 << 20
_MAX_CALLS_AT_ONCE = 4096  # A running command holds a thread.


class Service(Protocol):
    """Has a method for each one that its descriptor lists."""

    descriptor: ServiceDescriptor


def wire_text(text: str) -> str:
    """A command may make names that are not UTF-8, which no proto string can hold."""
    return text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")


@contextmanager
def serving(address: str, services: Sequence[Service], before_draining: Callable[[], None]) -> Iterator[str]:
    """Yields the address, with the port that was chosen if it was 0."""
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
    with ThreadPoolExecutor(_MAX_CALLS_AT_ONCE, "call") as threads:
        server = grpc.server(threads, options=options)
        for service in services:
            handlers = {
                method.name: _handler(method, getattr(service, method.name))
                for method in service.descriptor.methods
            }
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.descriptor.full_name, handlers)]
            )
        _add_health_and_reflection(server, [service.descriptor.full_name for service in services])
        try:
            port = server.add_insecure_port(address)
        except RuntimeError:
            raise InvalidConfigurationError(
                f"Cannot listen on {address}",
                hint="Stop the program that has that port, or pass --grpc-addr.",
            ) from None
        server.start()
        try:
            yield f"{address.rpartition(':')[0]}:{port}"
        finally:
            stopped = server.stop(grace=5)
            before_draining()
            stopped.wait()


def _add_health_and_reflection(server: grpc.Server, names: list[str]) -> None:
    servicer = health.HealthServicer()
    for name in ("", *names):
        servicer.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(servicer, server)
    adopt(health_pb2.DESCRIPTOR)
    adopt(reflection_pb2.DESCRIPTOR)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server, POOL)


def _handler(method: MethodDescriptor, function: Callable[..., Any]) -> "grpc.RpcMethodHandler[Any, Any]":
    def respond_once(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return function(request, context)
        except Exception as error:
            _abort(context, method, error)

    def respond_in_stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            yield from function(request, context)
        except Exception as error:
            _abort(context, method, error)

    handler: grpc.RpcMethodHandler[Any, Any] = getattr(grpc, f"{call_kind(method)}_rpc_method_handler")(
        respond_in_stream if method.server_streaming else respond_once,
        request_deserializer=GetMessageClass(method.input_type).FromString,
        response_serializer=GetMessageClass(method.output_type).SerializeToString,
    )
    return handler


def _abort(context: grpc.ServicerContext, method: MethodDescriptor, error: Exception) -> NoReturn:
    if isinstance(error, grpc.RpcError):  # The client went away in the middle of its stream.
        context.abort(grpc.StatusCode.CANCELLED, "The call was cancelled")
    context.abort_with_status(rpc_status.to_status(to_status(_as_sandbox_error(method, error))))


def _as_sandbox_error(method: MethodDescriptor, error: Exception) -> SandboxError:
    if isinstance(error, SandboxError):
        return error
    if (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)) or (
        isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL
    ):
        return ResourceLimitExceededError(
            message="The server's disk is full",
            hint="Nothing is lost. Remove large files in the sandbox (start it if need be), delete codebases, "
            "or give the data folder more room, then try again.",
            resource_type="disk",
            limit="the free space of the data folder",
        )
    request_id = secrets.token_hex(8)
    log.error("request %s: %s failed", request_id, method.name, exc_info=error)
    return SandboxError(request_id=request_id)
