"""The OpenAPI document, made from the same descriptors as the routes."""

import re
from importlib.metadata import version
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor

from agentfense_server.rest.routes import DIFF_PATH, FILE_PATH, Route

Json = dict[str, Any]

_SCALARS: dict[int, Json] = {
    FieldDescriptor.TYPE_STRING: {"type": "string"},
    FieldDescriptor.TYPE_BYTES: {"type": "string", "format": "byte"},
    FieldDescriptor.TYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.TYPE_INT32: {"type": "integer", "format": "int32"},
    FieldDescriptor.TYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.TYPE_INT64: {"type": "string", "format": "int64"},
}
_WELL_KNOWN: dict[str, Json] = {
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string", "example": "30s"},
}
_ERROR: Json = {
    "type": "object",
    "properties": {
        **{name: {"type": "string"} for name in ("code", "category", "message", "hint")},
        **{name: {"type": "array", "items": {"type": "string"}} for name in ("examples", "commands")},
        "retryable": {"type": "boolean"},
        "grpc_code": {"type": "integer"},
        "attributes": {"type": "object"},
    },
}
_BYTES: Json = {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def document(routes: list[Route], upload_result: Descriptor) -> Json:
    schemas: Json = {"Error": _ERROR}
    paths: dict[str, Json] = {}
    for route in routes:
        request = route.method.input_type
        operation = _operation(
            route.method.name, route.path, _json_of(_schema(route.method.output_type, schemas))
        )
        if route.has_body:
            operation["requestBody"] = _json_of(_schema(request, schemas))
        else:
            operation["parameters"] += [
                {"name": field.name, "in": "query", "schema": _field(field, schemas)}
                for field in request.fields
                if f"{{{field.name}}}" not in route.path
            ]
        paths.setdefault(route.path, {})[route.verb.lower()] = operation
    stored = _json_of(_schema(upload_result, schemas))
    paths[FILE_PATH] = {
        "get": _operation("DownloadFile", FILE_PATH, _BYTES),
        "put": _operation("UploadFiles", FILE_PATH, stored) | {"requestBody": _BYTES},
    }
    paths[DIFF_PATH] = {"get": _operation("Diff", DIFF_PATH, _BYTES)}
    paths["/health"] = {"get": _operation("Health", "", _json_of({"type": "object"}))}
    info = {"title": "agentfense-server", "version": version("agentfense-server")}
    return {"openapi": "3.0.3", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _operation(name: str, path: str, response: Json) -> Json:
    return {
        "operationId": name,
        "parameters": [
            {"name": each, "in": "path", "required": True, "schema": {"type": "string"}}
            for each in re.findall(r"{(\w+)}", path)
        ],
        "responses": {
            "200": {"description": "Success", **response},
            "default": {"description": "An error", **_json_of({"$ref": "#/components/schemas/Error"})},
        },
    }


def _json_of(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _schema(message: Any, schemas: Json) -> Json:
    if message.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[message.full_name]
    if message.name not in schemas:
        schemas[message.name] = schema = {"type": "object", "properties": {}}
        schema["properties"] = {field.json_name: _field(field, schemas) for field in message.fields}
    return {"$ref": f"#/components/schemas/{message.name}"}


def _field(field: Any, schemas: Json) -> Json:
    if field.message_type and field.message_type.GetOptions().map_entry:
        return {
            "type": "object",
            "additionalProperties": _field(field.message_type.fields_by_name["value"], schemas),
        }
    if field.enum_type:
        single: Json = {"type": "string", "enum": [value.name for value in field.enum_type.values]}
    else:
        single = _schema(field.message_type, schemas) if field.message_type else _SCALARS[field.type]
    return {"type": "array", "items": single} if field.is_repeated else single
