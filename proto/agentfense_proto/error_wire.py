"""Errors as `google.rpc.Status`, and back."""

import json
from urllib.parse import quote

from google.rpc import error_details_pb2, status_pb2

from agentfense_proto.error_text import describe, end_of
from agentfense_proto.errors import ERRORS_BY_CODE, SandboxError

DOMAIN = "agentfense"

# gRPC clients begin to drop trailers at 8 KiB. The rest is room for names and per-entry overhead.
_TRAILER_BUDGET = 7400
_OUTPUT_STREAMS = ("stdout", "stderr")
_BULKY = ("command", *_OUTPUT_STREAMS)
_PLAIN_IN_GRPC_MESSAGE = bytes(range(0x20, 0x7F)).replace(b"%", b"")


def to_status(error: SandboxError) -> status_pb2.Status:
    """Long texts are shortened until the status fits in the trailers: a command and its output first."""
    longest = longest_bulky = 2000
    while _trailer_size(status := _status(error, longest, longest_bulky)) > _TRAILER_BUDGET:
        if longest_bulky > longest // 40:
            longest_bulky = longest_bulky * 3 // 4
        else:
            longest = longest * 3 // 4
    return status


def from_status(status: status_pb2.Status) -> SandboxError | None:
    """None if the status did not come from this server."""
    info = error_details_pb2.ErrorInfo()
    if not any(detail.Unpack(info) and info.domain == DOMAIN for detail in status.details):
        return None
    fields = info.metadata
    codes = [info.reason, *fields["parents"].split()]
    kind = next((ERRORS_BY_CODE[code] for code in codes if code in ERRORS_BY_CODE), SandboxError)
    attributes = {
        name: _value(cast, fields[name]) for name, cast in kind.attribute_types().items() if name in fields
    }
    error = kind(
        message=fields["message"],
        hint=fields["hint"],
        examples=fields["examples"].splitlines(),
        commands=fields["commands"].splitlines(),
        grpc_code=status.code,
        **attributes,
    )
    if kind.code != info.reason:  # A newer server's error keeps its own code, in its nearest parent's class.
        vars(error).update(code=info.reason, retryable=fields["retryable"] == "true")
    return error


def from_serialized_status(serialized: bytes) -> SandboxError:
    status = status_pb2.Status.FromString(serialized)
    return from_status(status) or SandboxError(status.message, grpc_code=status.code)


def _status(error: SandboxError, longest: int, longest_bulky: int) -> status_pb2.Status:
    values = error.attributes() | {
        "message": error.message,
        "hint": error.hint,
        "examples": "\n".join(error.examples),
        "commands": "\n".join(error.commands),
    }
    fields = {
        name: _list_within(value, longest)
        if isinstance(value, tuple)
        else _shortened(
            str(value), longest_bulky if name in _BULKY else longest, keep_end=name in _OUTPUT_STREAMS
        )
        for name, value in values.items()
        if value is not None
    }
    parents = [kind.code for kind in type(error).__mro__[1:] if issubclass(kind, SandboxError)]
    fields |= {
        "category": error.category.value,
        "retryable": str(error.retryable).lower(),
        "parents": " ".join(parents),
    }
    # The published SDK shows nothing but the message, so that holds the whole description.
    lists = (fields[name].splitlines() for name in ("examples", "commands"))
    status = status_pb2.Status(
        code=error.grpc_code, message=describe(fields, fields["message"], fields["hint"], *lists)
    )
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=error.code, domain=DOMAIN, metadata=fields))
    return status


def _value(kind: type, text: str) -> object:
    return tuple(json.loads(text)) if kind is tuple else kind(text)


def _list_within(items: tuple[str, ...], longest: int) -> str:
    """A list loses whole items, since a part of a path would name another."""
    while items and len(json.dumps(items)) > longest:
        items = items[: len(items) * 3 // 4]
    return json.dumps(items)


def _shortened(text: str, longest: int, *, keep_end: bool) -> str:
    if len(text) > longest:
        text = end_of(text, longest) if keep_end else f"{text[:longest]}[...]"
    return text.encode(errors="backslashreplace").decode()


def _trailer_size(status: status_pb2.Status) -> int:
    # The message travels percent-encoded, and again inside the details, which may be in base64.
    return len(quote(status.message, safe=_PLAIN_IN_GRPC_MESSAGE)) + int(status.ByteSize()) * 4 // 3
