"""Serves the API over gRPC, with health and reflection."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NoReturn

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2
from grpc_status import rpc_status

from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_proto.methods import call_kind
from agentfense_proto.pool import POOL, adopt
from agentfense_server.api import MAX_CALLS_AT_ONCE, MAX_REQUEST_BYTES, Api, as_sandbox_error


@contextmanager
def serving_grpc(address: str, api: Api, before_draining: Callable[[], None]) -> Iterator[str]:
    """Yields the address, with the port that was chosen if it was 0."""
    options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
    with ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "call") as threads:
        server = grpc.server(threads, options=options)
        for service in api.services:
            handlers = {method.name: _handler(method, api) for method in service.methods}
            server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(service.full_name, handlers)]
            )
        _add_health_and_reflection(server, [service.full_name for service in api.services])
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


def _handler(method: MethodDescriptor, api: Api) -> "grpc.RpcMethodHandler[Any, Any]":
    def respond_once(request: Any, context: grpc.ServicerContext) -> Any:
        try:
            return api.handle(method, request, context)
        except Exception as error:
            _abort(context, method, error)

    def respond_in_stream(request: Any, context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            yield from api.handle(method, request, context)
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
    context.abort_with_status(rpc_status.to_status(to_status(as_sandbox_error(method.name, error))))
