"""The baseline for calls and streams: a gRPC server that stores and runs nothing. Prints its address."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

from agentfense_proto.codebase_pb2 import DownloadFileRequest, FileChunk
from agentfense_proto.sandbox_pb2 import ExecOutput, ExecRequest
from agentfense_proto.tree_chunks import PART_BYTES


class Bare(grpc.GenericRpcHandler):
    """A download's path, and a command, end in the number of bytes to send."""

    def service(self, call):
        method, data = call.method.rpartition("/")[2], bytes(PART_BYTES)
        if method == "UploadFiles":
            return grpc.stream_unary_rpc_method_handler(self._drain)
        if method == "DownloadFile":
            return self._sending(
                FileChunk(data=data), lambda request: DownloadFileRequest.FromString(request).file_path
            )
        if method == "ExecStream":
            return self._sending(
                ExecOutput(type=1, data=data), lambda request: ExecRequest.FromString(request).command
            )
        return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")

    def _drain(self, chunks, context):
        for _ in chunks:
            pass
        return b""

    def _sending(self, message, text_of):
        def send(request, context):
            for _ in range(int(text_of(request).split()[-1]) // PART_BYTES):
                yield message.SerializeToString()

        return grpc.unary_stream_rpc_method_handler(send)


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(8), handlers=[Bare()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()
