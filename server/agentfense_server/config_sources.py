"""Gathers settings from the file, then from the environment, then from flags. The later wins."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from agentfense_policies.documents import Section, read_document, validate
from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.config import Config

FILE_VARIABLE = "AGENTFENSE_CONFIG"


def load_config(file: Path | None, flags: Mapping[str, str], environment: Mapping[str, str]) -> Config:
    """`flags` are by dotted key, such as `server.grpc_addr`."""
    if file is None and environment.get(FILE_VARIABLE):
        file = Path(environment[FILE_VARIABLE])
    document = _without_blanks(read_document(file)) if file else {}
    variables = _variables(environment)
    for dotted, value in ({key: environment[name] for name, key in variables.items()} | dict(flags)).items():
        _set(document, dotted.split("."), value)
    sources = " and ".join([str(file)] * bool(file) + sorted(variables))
    return validate(Config, document, f"The configuration from {sources}" if sources else "The configuration")


def keys(section: type[Section] = Config) -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from (f"{name}.{key}" for key in keys(type(field.default)))
        else:
            yield name


def variable_for(key: str) -> str:
    return "AGENTFENSE_" + key.replace(".", "_").upper()


def _variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The key of each variable that is set."""
    known = {variable_for(key): key for key in keys()}
    sections = tuple(variable_for(f"{name}.") for name in Config.model_fields)
    for name in environment:
        if name.startswith(sections) and name not in known:
            similar = [each for each in known if each.split("_")[1] == name.split("_")[1]]
            raise InvalidConfigurationError(f"The variable {name} names no setting", examples=similar)
    return {name: key for name, key in known.items() if environment.get(name)}


def _without_blanks(document: Any) -> Any:
    """An empty string, or a section whose keys are all commented out, leaves the default."""
    if not isinstance(document, dict):
        return document
    return {
        key: {}
        if value is None and key in (*Config.model_fields, "docker", "tls")
        else _without_blanks(value)
        for key, value in document.items()
        if value != "" or key == "network_profiles" or not any(known.endswith(f".{key}") for known in keys())
    }


def _set(document: Any, names: list[str], value: str) -> None:
    """Where the file has something else in a section's place, validation will name it."""
    if isinstance(document, dict):
        if len(names) == 1:
            document[names[0]] = value
        else:
            _set(document.setdefault(names[0], {}), names[1:], value)
