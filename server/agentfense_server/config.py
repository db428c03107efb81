"""The server's settings: defaults, then the configuration file, then flags."""

import ipaddress
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agentfense_policies.documents import AnyCase, Section, read_document, validate
from agentfense_policies.units import parse_bytes, parse_seconds

MIN_MEMORY_BYTES = 6 << 20
MIN_CPU_QUOTA = 1000
CPU_SHARES_RANGE = (2, 262_144)
MAX_PIDS = 4 << 20


def _if_text(parse: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _loopback_address(address: str) -> str:
    host, colon, port = address.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65_535:
        raise ValueError(f"{address!r} is not an address such as localhost:9000")
    if host in ("", "localhost"):
        return f"localhost:{port}"
    try:
        is_loopback = ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        is_loopback = False
    if not is_loopback:
        raise ValueError(f"{address!r} is not a loopback address, and the server has no access control")
    return address


Seconds = Annotated[float, _if_text(parse_seconds), Field(ge=0, le=1e9)]
Bytes = Annotated[int, _if_text(parse_bytes)]
Address = Annotated[str, AfterValidator(_loopback_address)]
OnDenial = Literal["error", "result"]


class Server(Section):
    grpc_addr: Address = "localhost:9000"
    http_addr: Address = "localhost:8080"


class Storage(Section):
    data_dir: Path = Path("/var/lib/agentfense")
    max_file_size: Bytes = Field(default=8 << 30, gt=0)


class Runtime(Section):
    bwrap_path: str = "bwrap"
    uid: int = Field(default=60_900, gt=0, lt=2**31)
    gate: bool = True
    default_timeout: Seconds = Field(default=600, gt=0)
    max_timeout: Seconds = Field(default=86_400, gt=0)

    @model_validator(mode="after")
    def _default_within_maximum(self) -> Self:
        if "default_timeout" in self.model_fields_set and self.default_timeout > self.max_timeout:
            raise ValueError("default_timeout is longer than max_timeout")
        return self


class DefaultLimits(Section):
    memory: Bytes = Field(default=2 << 30, ge=MIN_MEMORY_BYTES)
    cpu_quota: int = Field(default=0, ge=0)
    cpu_shares: int = Field(default=1024, ge=CPU_SHARES_RANGE[0], le=CPU_SHARES_RANGE[1])
    pids: int = Field(default=1024, gt=0, le=MAX_PIDS)


class Sandboxes(Section):
    default_expiration: Seconds = 0
    cleanup_interval: Seconds = Field(default=10, gt=0)


class Exec(Section):
    on_denial: Annotated[OnDenial, AnyCase] = "error"


class Policies(Section):
    preset_dirs: tuple[Path, ...] = ()


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warning", "error"], AnyCase] = "info"


class Config(Section):
    server: Server = Server()
    storage: Storage = Storage()
    runtime: Runtime = Runtime()
    limits: DefaultLimits = DefaultLimits()
    sandbox: Sandboxes = Sandboxes()
    exec: Exec = Exec()
    policies: Policies = Policies()
    logging: Logging = Logging()


def load_config(file: Path | None, flags: Mapping[str, str]) -> Config:
    """`flags` are by dotted key, such as `server.grpc_addr`."""
    document = read_document(file) if file else {}
    if isinstance(document, dict):
        # A section whose keys are all commented out reads as null.
        document = {name: {} if section is None else section for name, section in document.items()}
        for dotted, value in flags.items():
            name, key = dotted.split(".")
            if isinstance(section := document.setdefault(name, {}), dict):
                section[key] = value
    return validate(Config, document, f"The configuration in {file}" if file else "The configuration")
