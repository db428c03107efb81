"""Serves the API over gRPC, with health and reflection."""

import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from operator import methodcaller
from typing import Any, NamedTuple, NoReturn
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc
from grpc_status import rpc_status

from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_proto.pool import POOL, adopt
from agentfense_runtimes.network.socket_owner import Address
from agentfense_server.access.door import Peer, parsed_address
from agentfense_server.serving.api import MAX_CALLS_AT_ONCE, MAX_REQUEST_BYTES, Api, as_sandbox_error
from agentfense_server.serving.listening import Listening, cannot_listen, with_port

# Anyone may call health and reflection, so those cannot take the threads of the API.
_OPEN_CALL_THREADS = ThreadPoolExecutor(16, "open-call")


@contextmanager
def serving_grpc(address: str, api: Api, credentials: grpc.ServerCredentials | None = None) -> Iterator[str]:
    """Yields the address, with the port that was chosen if it was 0.

    gRPC does not tell a handler which address was dialled, and a caller's socket is identified by both of its
    ends. So loopback has a server of its own, beside the one for all interfaces, and only that one asks.
    """
    listening = Listening.on(address)
    port, is_shared = listening.port, bool(listening.loopback and listening.other)
    options = [("grpc.so_reuseport", int(is_shared)), ("grpc.max_receive_message_length", MAX_REQUEST_BYTES)]
    with ExitStack() as parts:
        threads = parts.enter_context(ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "call"))
        try:
            if is_shared:  # The option that lets our two servers share the port would also hide another's.
                family = socket.AF_INET6 if ":" in str(listening.other) else socket.AF_INET
                with socket.create_server(
                    (listening.other, port), family=family, dualstack_ipv6=family == socket.AF_INET6
                ) as probe:
                    port = probe.getsockname()[1]
            for hosts in filter(None, (listening.loopback, listening.other and (listening.other,))):
                server = grpc.server(threads, options=options)
                for host in hosts:
                    bound = with_port(host, port)
                    port = (
                        server.add_secure_port(bound, credentials)
                        if credentials
                        else server.add_insecure_port(bound)
                    )
                ends = [parsed_address(host, port) for host in hosts] if hosts is listening.loopback else []
                _add_services(
                    server, api, _PeerReader({end[0].version: end for end in ends}, credentials is not None)
                )
                server.start()
                parts.callback(lambda started: started.stop(grace=1).wait(), server)
        except (RuntimeError, OSError):
            raise cannot_listen(address) from None
        yield f"{address.rpartition(':')[0] or 'localhost'}:{port}"


@lru_cache(maxsize=1024)
def _address_of(peer: str) -> Address:
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    return parsed_address(host, int(port))


class _PeerReader(NamedTuple):
    loopback_ends: dict[int, Address]
    is_tls: bool

    def read(self, context: grpc.ServicerContext) -> Peer:
        address, token = _address_of(context.peer()), ""
        for key, value in context.invocation_metadata():
            if key == "authorization":
                token = token or str(value)
        names: list[Any] = list(context.auth_context().get("x509_common_name", ())) if self.is_tls else []
        name = names[0].decode(errors="replace") if names else ""
        return Peer(address, self.loopback_ends.get(address[0].version), self.is_tls, token, name)


def _add_services(server: grpc.Server, api: Api, peers: _PeerReader) -> None:
    for service in api.services:
        handlers = {method.name: _handler(method, api, peers) for method in service.methods}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
    _add_health_and_reflection(server, [service.full_name for service in api.services])


def _add_health_and_reflection(server: grpc.Server, names: list[str]) -> None:
    adopt(health_pb2.DESCRIPTOR)
    adopt(reflection_pb2.DESCRIPTOR)
    healthy: Any = health.HealthServicer(experimental_thread_pool=_OPEN_CALL_THREADS)
    for name in ("", *names):
        healthy.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflecting: Any = reflection.ReflectionServicer(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], POOL
    )
    for servicer, name in ((healthy, "Check"), (reflecting, "ServerReflectionInfo")):
        behaviour: Any = partial(getattr(servicer, name))
        behaviour.experimental_thread_pool = _OPEN_CALL_THREADS
        setattr(servicer, name, behaviour)
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(reflecting, server)


def _handler(method: MethodDescriptor, api: Api, peers: _PeerReader) -> "grpc.RpcMethodHandler[Any, Any]":
    """Every method is served as one that streams its requests. Otherwise gRPC would wait for the message
    before the caller is known, and anyone could hold a thread by never sending it.
    """

    def arguments(requests: Iterator[Any], context: grpc.ServicerContext) -> tuple[Any, ...]:
        admitted = api.admit(method.name, peers.read(context))
        request = requests if method.client_streaming else next(requests, None)
        if request is None:
            raise InvalidConfigurationError("The call had no request")
        return method, request, context, admitted

    def respond_once(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        try:
            return api.respond(*arguments(requests, context))
        except Exception as error:
            _abort(context, method, error)

    def respond_in_stream(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        try:
            yield from api.respond_in_stream(*arguments(requests, context))
        except Exception as error:
            _abort(context, method, error)

    codec = GetMessageClass(method.input_type).FromString, methodcaller("SerializeToString")
    if method.server_streaming:
        return grpc.stream_stream_rpc_method_handler(respond_in_stream, *codec)
    return grpc.stream_unary_rpc_method_handler(respond_once, *codec)


def _abort(context: grpc.ServicerContext, method: MethodDescriptor, error: Exception) -> NoReturn:
    if isinstance(error, grpc.RpcError):  # The client went away in the middle of its stream.
        context.abort(grpc.StatusCode.CANCELLED, "The call was cancelled")
    context.abort_with_status(rpc_status.to_status(to_status(as_sandbox_error(method.name, error))))
