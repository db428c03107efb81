"""Every method of the API, by name."""

from google.protobuf.descriptor import MethodDescriptor

from agentfense_proto import codebase_pb2, sandbox_pb2

METHODS: dict[str, MethodDescriptor] = {
    method.name: method
    for module in (codebase_pb2, sandbox_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def route(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def call_kind(method: MethodDescriptor) -> str:
    """As gRPC's functions spell it, such as `unary_stream`."""
    return "_".join(
        "stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming)
    )
