"""The API as gRPC and REST share it: who may call, each method's handler, and what becomes of a failure."""

import errno
import itertools
import logging
import os
import random
import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from grpc import RpcError

from agentfense_proto.errors import (
    AccessDeniedError,
    CodebaseNotFoundError,
    ResourceLimitExceededError,
    SandboxError,
    SandboxNotFoundError,
    ServerStoppingError,
    SessionNotFoundError,
)
from agentfense_server import metrics
from agentfense_server.access.door import Door, Peer
from agentfense_server.access.principal import SCOPE_OF_METHOD, Scope
from agentfense_server.audit import Audit
from agentfense_server.context import NO_CALL, CallContext, current

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 << 20
MAX_CALLS_AT_ONCE = 4096  # A running command holds a thread.
_ONLY_CARRY_CONNECTIONS = {"Forward"}  # An idle connection is no work to wait for.
_NOT_FOUND: dict[str, type[SandboxError]] = {
    "codebase_id": CodebaseNotFoundError,
    "sandbox_id": SandboxNotFoundError,
    "session_id": SessionNotFoundError,
}


class Call(Protocol):
    def add_callback(self, callback: Callable[[], None]) -> bool:
        """Runs it when the call ends for any reason. False if it already has."""

    def cancel(self) -> object: ...


class Service(Protocol):
    """Has a method for each one that its descriptor lists."""

    descriptor: ServiceDescriptor


class Api:
    """Every call passes through here, so no method can lack the checks of scope and tenant."""

    def __init__(
        self,
        services: Sequence[Service],
        door: Door,
        tenant_of: Mapping[str, Callable[[str], str]],
        audit: Audit,
    ) -> None:
        """`tenant_of` has a look-up for each field that names an object."""
        self.services = [service.descriptor for service in services]
        self._handlers = {
            method.name: getattr(service, method.name)
            for service in services
            for method in service.descriptor.methods
        }
        self._door, self._tenant_of, self._audit = door, tenant_of, audit
        self._in_flight, self._is_draining = 0, False
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        metrics.CALLS_IN_FLIGHT.set_function(lambda: self._in_flight)

    def admit(self, name: str, peer: Peer) -> CallContext:
        request_id, principal = random.randbytes(8).hex(), None
        try:
            principal = self._door.identify(peer)
            if not principal.may_call(name):
                scope = SCOPE_OF_METHOD.get(name, Scope.ADMIN)
                raise AccessDeniedError(f"{name} needs the scope '{scope}'", hint="Use a token that has it.")
        except AccessDeniedError as error:
            metrics.calls(name, error.code).inc()
            who = principal.name if principal else peer.address[0]
            self._audit.record(
                "refusal", principal.tenant if principal else "", method=name, who=who, reason=error.message
            )
            raise
        return CallContext(request_id, principal)

    def respond(self, method: MethodDescriptor, request: Any, call: Call, admitted: CallContext) -> Any:
        with self._serving(method.name, admitted):
            return self._handlers[method.name](self._within_tenant(method, request, admitted), call)

    def respond_in_stream(
        self, method: MethodDescriptor, request: Any, call: Call, admitted: CallContext
    ) -> Generator[Any, None, None]:
        with self._serving(method.name, admitted):
            yield from self._handlers[method.name](self._within_tenant(method, request, admitted), call)

    def drain(self, seconds: float) -> None:
        """Refuses new calls, and waits for those that are under way."""
        with self._changed:
            self._is_draining = True
            self._changed.wait_for(lambda: not self._in_flight, seconds)

    @contextmanager
    def _serving(self, name: str, admitted: CallContext) -> Iterator[None]:
        with self._lock:
            if self._is_draining:
                raise ServerStoppingError
            self._in_flight += (weight := name not in _ONLY_CARRY_CONNECTIONS)
        current.set(admitted)
        started, code = time.monotonic(), "cancelled"
        try:
            yield
            code = "ok"
        except RpcError:  # The client went away in the middle of its stream.
            raise
        except Exception as cause:
            error = as_sandbox_error(name, cause)
            code, error.request_id = error.code, admitted.request_id
            raise error from None
        finally:
            seconds = time.monotonic() - started
            metrics.calls(name, code).inc()
            metrics.call_seconds(name).observe(seconds)
            log.log(
                logging.DEBUG if code == "ok" else logging.INFO,
                "%s ended with %s in %.3f s",
                name,
                code,
                seconds,
            )
            current.set(NO_CALL)
            with self._lock:
                self._in_flight -= weight
                if self._is_draining:
                    self._changed.notify_all()

    def _within_tenant(self, method: MethodDescriptor, request: Any, admitted: CallContext) -> Any:
        """Handlers take a stream's ids from its first message alone."""
        first = next(request, None) if method.client_streaming else request
        if first is None:
            return iter(())
        if Scope.ADMIN not in admitted.principal.scopes:
            self._check_ids(first, admitted.principal.tenant)
        return itertools.chain([first], request) if method.client_streaming else request

    def _check_ids(self, message: Any, tenant: str) -> None:
        for field, value in message.ListFields():
            if field.name in self._tenant_of:
                try:
                    is_own = self._tenant_of[field.name](value) == tenant
                except _NOT_FOUND[field.name]:
                    is_own = False
                if not is_own:  # The same answer as for an id that does not exist.
                    raise _NOT_FOUND[field.name](value)
            elif field.message_type and not field.is_repeated:
                self._check_ids(value, tenant)


def wire_text(text: str) -> str:
    """A command may make names that are not UTF-8, which no proto string can hold."""
    return text if text.isascii() else os.fsencode(text).decode(errors="backslashreplace")


def as_sandbox_error(what: str, error: Exception) -> SandboxError:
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
    log.error("%s failed", what, exc_info=error)
    return SandboxError()
