"""The API as gRPC and REST share it: each method's handler, and what becomes of a failure."""

import errno
import logging
import os
import secrets
import sqlite3
from collections.abc import Callable
from typing import Any, Protocol

from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor

from agentfense_proto.errors import ResourceLimitExceededError, SandboxError

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 64 << 20
MAX_CALLS_AT_ONCE = 4096  # A running command holds a thread.


class Call(Protocol):
    def add_callback(self, callback: Callable[[], None]) -> bool:
        """Runs it when the call ends for any reason. False if it already has."""

    def cancel(self) -> object: ...


class Service(Protocol):
    """Has a method for each one that its descriptor lists."""

    descriptor: ServiceDescriptor


class Api:
    def __init__(self, *services: Service) -> None:
        self.services = [service.descriptor for service in services]
        self._handlers = {
            method.name: getattr(service, method.name)
            for service in services
            for method in service.descriptor.methods
        }

    def handle(self, method: MethodDescriptor, request: Any, call: Call) -> Any:
        """Requests and responses are iterators where the method streams them."""
        return self._handlers[method.name](request, call)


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
    request_id = secrets.token_hex(8)
    log.error("request %s: %s failed", request_id, what, exc_info=error)
    return SandboxError(request_id=request_id)
