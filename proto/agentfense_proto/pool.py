"""The descriptor pool of our messages.

The published SDK defines the same symbols in protobuf's default pool, where a second definition is an
error. A pool of our own lets one program import both.
"""

from typing import Any

from google.api import annotations_pb2
from google.protobuf import descriptor_pool, duration_pb2, timestamp_pb2

POOL = descriptor_pool.DescriptorPool()


def adopt(file: Any) -> None:
    """Copy a FileDescriptor of the default pool into ours, with all that it imports."""
    for dependency in file.dependencies:
        adopt(dependency)
    POOL.AddSerializedFile(file.serialized_pb)


for _module in (annotations_pb2, duration_pb2, timestamp_pb2):
    adopt(_module.DESCRIPTOR)
