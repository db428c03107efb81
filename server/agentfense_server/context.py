"""The call that the current thread is serving."""

from contextvars import ContextVar
from typing import NamedTuple

from agentfense_server.access.principal import Principal


class CallContext(NamedTuple):
    request_id: str
    principal: Principal


NO_CALL = CallContext("", Principal("server", "", frozenset()))
current: ContextVar[CallContext] = ContextVar("call", default=NO_CALL)


def caller() -> Principal:
    return current.get().principal
