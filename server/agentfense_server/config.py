"""The server's settings: each key with its type and default."""

import ipaddress
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from agentfense_policies.documents import AnyCase, Section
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


def _zero_or_at_least(least: int) -> AfterValidator:
    def check(value: int) -> int:
        if value and value < least:
            raise ValueError(f"{value} is less than {least}")
        return value

    return AfterValidator(check)


_List = BeforeValidator(lambda value: value.replace(",", " ").split() if isinstance(value, str) else value)
Seconds = Annotated[float, _if_text(parse_seconds), Field(ge=0, le=1e9)]
Bytes = Annotated[int, _if_text(parse_bytes)]
Address = Annotated[str, AfterValidator(_loopback_address)]
OnDenial = Literal["error", "result"]


class Server(Section):
    grpc_addr: Address = "localhost:9000"
    http_addr: Address = "localhost:8080"
    allowed_hosts: Annotated[tuple[Annotated[str, AnyCase], ...], _List] = ()


class Storage(Section):
    data_dir: Path | None = None
    codebase_path: Path | None = None
    mount_path: Path | None = None
    db_path: Path | None = None
    max_file_size: Bytes = Field(default=8 << 30, gt=0)


class Docker(Section):
    host: str = ""
    default_image: str = ""
    allowed_images: Annotated[tuple[str, ...], _List] = ("**",)
    network_mode: Annotated[Literal["none", "bridge", "host"], AnyCase] = "none"
    enable_networking: bool = False
    default_memory: Annotated[Bytes, _zero_or_at_least(MIN_MEMORY_BYTES)] = 0
    default_cpu_quota: Annotated[int, _zero_or_at_least(MIN_CPU_QUOTA)] = 0
    default_pids_limit: int = Field(default=0, ge=0, le=MAX_PIDS)


class Runtime(Section):
    type: Annotated[Literal["bwrap", "docker"], AnyCase] = "bwrap"
    bwrap_path: str = "bwrap"
    uid: int = Field(default=60_900, gt=0, lt=2**31 - 1)
    gate: bool = True
    default_timeout: Seconds = Field(default=600, gt=0)
    max_timeout: Seconds = Field(default=86_400, gt=0)
    docker: Docker = Docker()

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
    max_per_user: int = Field(default=0, ge=0)
    cleanup_interval: Seconds = Field(default=10, gt=0)


class Exec(Section):
    on_denial: Annotated[OnDenial, AnyCase] = "error"


class Policies(Section):
    preset_dirs: Annotated[tuple[Path, ...], _List] = ()


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warn", "warning", "error"], AnyCase] = "info"
    format: Annotated[Literal["text", "json"], AnyCase] = "text"


class Config(Section):
    server: Server = Server()
    storage: Storage = Storage()
    runtime: Runtime = Runtime()
    limits: DefaultLimits = DefaultLimits()
    sandbox: Sandboxes = Sandboxes()
    exec: Exec = Exec()
    policies: Policies = Policies()
    logging: Logging = Logging()
