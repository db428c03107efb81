"""The baseline for uploads: a gRPC server that answers at once and stores nothing. Prints its address."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


class Discard(grpc.GenericRpcHandler):
    def service(self, call):
        if call.method.endswith("/UploadFiles"):
            return grpc.stream_unary_rpc_method_handler(self._drain)
        return grpc.unary_unary_rpc_method_handler(lambda request, context: b"")

    def _drain(self, chunks, context):
        for _ in chunks:
            pass
        return b""


if __name__ == "__main__":
    server = grpc.server(ThreadPoolExecutor(8), handlers=[Discard()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    print(f"127.0.0.1:{port}", flush=True)
    sys.stdin.read()
