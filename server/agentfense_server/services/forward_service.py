"""Carries a caller's connection to a server that runs in a sandbox."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from grpc import RpcError

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.errors import InvalidConfigurationError, PortUnreachableError
from agentfense_proto.tree_chunks import PART_BYTES
from agentfense_runtimes.network.relay import hang_up
from agentfense_server.access.quotas import Quotas
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.serving.api import Call
from agentfense_server.serving.bulk_message import Bulk


class ForwardService:
    descriptor = pb.DESCRIPTOR.services_by_name["ForwardService"]

    def __init__(self, sandboxes: Sandboxes, quotas: Quotas) -> None:
        self._sandboxes, self._quotas = sandboxes, quotas

    def Forward(self, chunks: Iterator[pb.ForwardChunk], call: Call) -> Iterator[Bulk[pb.ForwardChunk]]:
        first = next(chunks, pb.ForwardChunk())
        sandbox = self._sandboxes.get(first.sandbox_id)
        if not 0 < first.port < 65_536:
            raise InvalidConfigurationError(f"There is no port {first.port}", hint="Use one from 1 to 65535.")
        live = sandbox.running()
        with self._quotas.command_in_flight(sandbox.tenant):
            try:
                with live.connect(first.port) as connection:
                    sandbox.audit("forward", port=first.port)
                    if not call.add_callback(lambda: hang_up(connection)):
                        return
                    feeder = threading.Thread(target=_feed, args=[chunks, connection], daemon=True)
                    feeder.start()
                    try:
                        yield Bulk(pb.ForwardChunk())
                        while data := connection.recv(PART_BYTES):
                            yield Bulk(pb.ForwardChunk(), data)
                        yield Bulk(pb.ForwardChunk(is_end=True))
                        while feeder.is_alive() and not live.has_ended():
                            feeder.join(0.5)
                    finally:
                        hang_up(connection)
            except OSError as error:
                sandbox.running()
                raise PortUnreachableError(port=first.port, details=f"{error.strerror or error}.") from None


def _feed(chunks: Iterator[pb.ForwardChunk], connection: socket.socket) -> None:
    with suppress(RpcError, OSError):
        for chunk in chunks:
            connection.sendall(chunk.data)
        connection.shutdown(socket.SHUT_WR)
