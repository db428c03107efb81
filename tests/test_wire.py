import random
import subprocess
import sys

import pytest
from agentfense._gen import codebase_pb2 as their_codebase
from agentfense._gen import common_pb2 as their_common
from agentfense._gen import sandbox_pb2 as their_sandbox
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from agentfense_proto import codebase_pb2, common_pb2, sandbox_pb2
from agentfense_server.serving.bulk_message import Bulk
from tests.server_process import CHECKOUT


def facts(module):
    file = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    found = set()

    def add(scope, messages, enums):
        found.update((scope, enum.name, value.name, value.number) for enum in enums for value in enum.value)
        for message in messages:
            name = f"{scope}.{message.name}"
            found.add((name,))
            for field in message.field:
                oneof = message.oneof_decl[field.oneof_index].name if field.HasField("oneof_index") else None
                found.add((name, field.name, field.number, field.type, field.type_name, field.label, oneof))
            add(name, message.nested_type, message.enum_type)

    add(file.package, file.message_type, file.enum_type)
    for service in file.service:
        for method in service.method:
            sides = (method.input_type, method.client_streaming, method.output_type, method.server_streaming)
            found.add(("rpc", file.package, service.name, method.name, *sides, str(method.options)))
    return found


@pytest.mark.parametrize(
    ("ours", "theirs", "methods"),
    [(common_pb2, their_common, 0), (codebase_pb2, their_codebase, 7), (sandbox_pb2, their_sandbox, 14)],
)
def test_our_descriptors_hold_all_of_the_published_ones(ours, theirs, methods):
    assert facts(theirs) - facts(ours) == set()
    assert sum(fact[0] == "rpc" for fact in facts(theirs)) == methods


def test_the_generated_modules_are_current(tmp_path):
    subprocess.run([sys.executable, CHECKOUT / "proto/generate.py", tmp_path], check=True)
    generated = list(tmp_path.rglob("*_pb2.py*"))
    assert len(generated) == 6
    for path in generated:
        assert path.read_text() == (CHECKOUT / "proto" / path.relative_to(tmp_path)).read_text(), (
            "run make proto"
        )


@pytest.mark.parametrize("service", ["", "sandbox.v1.SandboxService", "sandbox.v1.CodebaseService"])
def test_health(harness, service):
    response = health_pb2_grpc.HealthStub(harness.channel).Check(
        health_pb2.HealthCheckRequest(service=service)
    )
    assert response.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection(harness):
    database = ProtoReflectionDescriptorDatabase(harness.channel)
    names = set(database.get_services())
    assert names >= {"sandbox.v1.SandboxService", "sandbox.v1.CodebaseService", "grpc.health.v1.Health"}
    for name in names:
        file = database.FindFileContainingSymbol(name)
        assert name.rpartition(".")[2] in [service.name for service in file.service]
        assert all(database.FindFileByName(dependency) for dependency in file.dependency)


def test_the_error_reference_is_current(tmp_path):
    subprocess.run([sys.executable, CHECKOUT / "proto/error_reference.py", tmp_path / "page"], check=True)
    assert (tmp_path / "page").read_text() == (CHECKOUT / "docs/error-reference.md").read_text(), (
        "run make proto"
    )


@pytest.mark.parametrize("rest", [sandbox_pb2.ExecOutput(type=2), sandbox_pb2.ForwardChunk(port=1)])
def test_a_bulk_message_is_what_protobuf_would_send(rest):
    rng = random.Random(0)
    edges = [(1 << bits) + step for bits in (0, 7, 14, 21) for step in (-1, 0)]
    for size in (*edges, *(rng.randrange(1 << 20) for _ in range(20))):
        whole = type(rest)(data=rng.randbytes(size))
        whole.MergeFrom(rest)
        assert Bulk(rest, whole.data).SerializeToString() == whole.SerializeToString()
