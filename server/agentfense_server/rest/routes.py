"""The routes that the methods' annotations give, and how a request is read from one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from google.api import annotations_pb2
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor, MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_proto.methods import METHODS

DIFF_PATH = "/v1/sandboxes/{sandbox_id}/diff"
FILE_PATH = "/v1/codebases/{codebase_id}/files/{file_path}"


class Route(NamedTuple):
    verb: str
    path: str
    has_body: bool
    method: MethodDescriptor


def annotated_routes() -> list[Route]:
    routes = []
    for method in METHODS.values():
        rule = method.GetOptions().Extensions[annotations_pb2.http]
        if verb := rule.WhichOneof("pattern"):
            routes.append(Route(verb.upper(), getattr(rule, verb), bool(rule.body), method))
    return routes


def request_message(method: MethodDescriptor, body: bytes, *parameters: Mapping[str, str]) -> Message:
    """A later set of parameters outranks an earlier one, and all outrank the body."""
    request = GetMessageClass(method.input_type)()
    fields = {name: field for field in method.input_type.fields for name in (field.name, field.json_name)}
    try:
        document = json.loads(body) if body.strip() else {}
        if not isinstance(document, dict):
            raise ValueError("the body is not a JSON object")
        json_format.ParseDict(document, request)
        for values in parameters:
            parsed: dict[str, Any] = {}
            for name, text in values.items():
                value = _typed(fields.get(name), text)
                parsed[name] = parsed.get(name, []) + value if isinstance(value, list) else value
            json_format.ParseDict(parsed, request)
    except (ValueError, RecursionError, json_format.ParseError) as error:
        raise InvalidConfigurationError(
            f"The request is not valid: {error}", hint="Send JSON as /openapi.json describes it."
        ) from None
    return request


def as_json(message: Message) -> dict[str, Any]:
    """Fields at their defaults are there too, so an exit code of 0 is not left out."""
    return json_format.MessageToDict(message, always_print_fields_with_no_presence=True)


def _typed(field: FieldDescriptor | None, text: str) -> object:
    if field is not None and field.type == FieldDescriptor.TYPE_BOOL:
        return {"true": True, "1": True, "": True, "false": False, "0": False}.get(text.lower(), text)
    return [text] if field is not None and field.is_repeated else text
