"""Compile the .proto files into message classes: `python proto/generate.py [OUTPUT_FOLDER]`."""

import sys
from importlib.resources import files
from pathlib import Path

from google.api import annotations_pb2
from grpc_tools import protoc

SOURCE = Path(__file__).resolve().parent


def generate(output: Path) -> None:
    includes = [SOURCE, files("grpc_tools") / "_proto", Path(annotations_pb2.__file__).parents[2]]
    protos = sorted(str(path) for path in SOURCE.glob("agentfense_proto/*.proto"))
    flags = [*(f"-I{folder}" for folder in includes), f"--python_out={output}", f"--pyi_out={output}"]
    if protoc.main(["protoc", *flags, *protos]):
        sys.exit("protoc failed")
    for module in output.glob("agentfense_proto/*_pb2.py"):
        code = module.read_text().replace(
            "from google.protobuf import descriptor_pool as _descriptor_pool",
            "from agentfense_proto.pool import POOL as _POOL",
        )
        module.write_text(code.replace("_descriptor_pool.Default()", "_POOL"))


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if len(sys.argv) > 1 else SOURCE)
