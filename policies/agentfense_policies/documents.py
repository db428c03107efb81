"""Reads a YAML or JSON file that a person wrote into a pydantic model."""

import json
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from agentfense_proto.errors import InvalidConfigurationError

AnyCase = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Listed = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
Structured = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


SectionT = TypeVar("SectionT", bound=Section)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Both parsers keep the last of two equal keys, which would drop a list of rules in silence."""
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"the key {key!r} stands twice")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        _without_repeats([(str(key.value), value) for key, value in node.value])
        return super().construct_mapping(node, deep)


def read_document(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".json":  # YAML refuses the tabs that JSON is often indented with.
                return json.load(file, object_pairs_hook=_without_repeats)
            document = yaml.load(file, _Loader)
    except OSError as error:
        raise InvalidConfigurationError(f"Cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InvalidConfigurationError(
            f"{path} cannot be parsed: {error}",
            hint="Save it as UTF-8. In YAML, indent with spaces, and quote values that start with '*'.",
        ) from None
    return {} if document is None else document


def validate(model: type[SectionT], document: Any, source: str) -> SectionT:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: "
            + (
                "unknown key"
                if fault["type"] == "extra_forbidden"
                else fault["msg"].removeprefix("Value error, ")
            )
            for fault in error.errors()
        ]
        raise InvalidConfigurationError(f"{source} is not valid: {'; '.join(faults)}") from None
