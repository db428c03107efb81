"""Passes HTTP messages on. h11 reads and writes them, except for bodies of a known length."""

from typing import Any

import h11

from agentfense_runtimes.network.relay import PIECE_BYTES, Flow

MAX_HEAD_BYTES = 128 << 10

Head = h11.Request | h11.Response | h11.InformationalResponse


def header(head: Head, name: bytes) -> bytes:
    return next((value for key, value in head.headers if key == name), b"")


def has_body(request: h11.Request) -> bool:
    return bool(header(request, b"transfer-encoding") or int(header(request, b"content-length") or 0))


def for_the_answer(request: h11.Request) -> tuple[h11.Connection, h11.Connection]:
    """Both sides as they are after that request, for one thread to pass the answer while another passes its body."""
    near, far = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT, MAX_HEAD_BYTES)
    headers = [(b"Host", b"-"), *(each for each in request.headers if each[0] == b"connection")]
    sent = far.send(h11.Request(method=request.method, target=b"/", headers=headers))
    near.receive_data(sent.replace(b"HTTP/1.1", b"HTTP/" + min(request.http_version, b"1.1"), 1))
    near.next_event()
    return near, far


def next_event(reader: h11.Connection, flow: Flow, most: int = 1 << 16) -> Any:
    while (event := reader.next_event()) is h11.NEED_DATA:
        reader.receive_data(flow.receive(most))
    return event


def pass_body(head: Head, reader: h11.Connection, writer: h11.Connection, flow: Flow) -> bytes:
    """Returns what was read past its end."""
    length = 0 if header(head, b"transfer-encoding") else int(header(head, b"content-length") or 0)
    while True:
        event: Any = reader.next_event()
        if event is h11.NEED_DATA and length:
            if not flow.carry(length):
                raise ConnectionAbortedError("the body was cut short")
            return b""
        if event is h11.NEED_DATA:
            event = next_event(reader, flow, PIECE_BYTES)
        if isinstance(event, h11.EndOfMessage):
            # HTTP/1.0 has no trailers.
            flow.send(writer.send(event if writer.their_http_version != b"1.0" else h11.EndOfMessage()))
            return reader.trailing_data[0]
        length = max(length - len(event.data), 0)
        flow.send(writer.send(event))
