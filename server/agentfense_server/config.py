"""The server's settings: each key with its type and default."""

import ipaddress
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, IPvAnyNetwork, model_validator

from agentfense_policies.documents import AnyCase, Listed, Section, Structured
from agentfense_policies.units import parse_bytes, parse_seconds
from agentfense_server.access.principal import DEFAULT_TENANT, USUAL_SCOPES, Scope
from agentfense_server.network_settings import NO_NETWORK, Network, ProfileName

MIN_MEMORY_BYTES = 6 << 20
MIN_CPU_QUOTA = 1000
CPU_SHARES_RANGE = (2, 262_144)
MAX_PIDS = 4 << 20
MIN_DISK_BYTES, MIN_DISK_FILES = 4 << 20, 100


def _if_text(parse: Callable[[str], float]) -> BeforeValidator:
    return BeforeValidator(lambda value: parse(value) if isinstance(value, str) else value)


def _address(address: str) -> str:
    host, colon, port = address.rpartition(":")
    if colon and port.isdecimal() and int(port) <= 65_535:
        with suppress(ValueError):
            if host in ("", "localhost") or ipaddress.ip_address(host.strip("[]")) is not None:
                return address
    raise ValueError(f"{address!r} is not an address such as localhost:9000, 192.0.2.1:9000 or :9000")


def _not_blank(value: object) -> object:
    if value is None:
        raise ValueError("it is blank: write [] for none, or leave it out for all")
    return value


def _zero_or_at_least(least: int) -> AfterValidator:
    def check(value: int) -> int:
        if value and value < least:
            raise ValueError(f"{value} is less than {least}")
        return value

    return AfterValidator(check)


Seconds = Annotated[float, _if_text(parse_seconds), Field(ge=0, le=1e9)]
Bytes = Annotated[int, _if_text(parse_bytes)]
Address = Annotated[str, AfterValidator(_address)]
OnDenial = Literal["error", "result"]


TENANT_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
Tenant = Annotated[str, Field(pattern=f"^{TENANT_PATTERN}$")]


class Tls(Section):
    cert_file: Path | None = None
    key_file: Path | None = None
    client_ca_file: Path | None = None
    grpc_addr: Address | None = None
    mutual_grpc_addr: Address | None = None
    http_addr: Address | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if (self.grpc_addr or self.mutual_grpc_addr or self.http_addr) and not (
            self.cert_file and self.key_file
        ):
            raise ValueError("a TLS address needs cert_file and key_file")
        if self.mutual_grpc_addr and not self.client_ca_file:
            raise ValueError("mutual_grpc_addr needs client_ca_file")
        return self


class Entitlement(Section):
    tenant: Tenant = DEFAULT_TENANT
    scopes: Annotated[frozenset[Annotated[Scope, AnyCase]], Listed] = USUAL_SCOPES


class TrustedNetwork(Entitlement):
    network: IPvAnyNetwork


class Access(Section):
    group: str = "agentfense"
    uids: Annotated[frozenset[int], Listed] = frozenset()
    certificates: Annotated[dict[str, Entitlement], Structured] = Field(default_factory=dict)
    trusted_networks: Annotated[tuple[TrustedNetwork, ...], Structured] = ()


class TenantQuotas(Section):
    max_sandboxes: int = Field(default=5000, ge=0)
    max_sessions: int = Field(default=2000, ge=0)
    max_commands: int = Field(default=1000, ge=0)
    max_codebases: int = Field(default=20_000, ge=0)
    max_storage: Bytes = Field(default=0, ge=0)
    network_profiles: Annotated[tuple[ProfileName, ...] | None, Listed, BeforeValidator(_not_blank)] = None


class Tenants(TenantQuotas):
    overrides: Annotated[dict[Tenant, TenantQuotas], Structured] = Field(default_factory=dict)

    def setting(self, tenant: str, name: str) -> Any:
        own = self.overrides.get(tenant)
        return getattr(own if own and name in own.model_fields_set else self, name)


class AuditLog(Section):
    retention: Seconds = Field(default=30 * 86_400, gt=0)
    max_size: Bytes = Field(default=1 << 30, gt=0)


class Server(Section):
    tls: Tls = Tls()
    drain_timeout: Seconds = 30
    grpc_addr: Address = "localhost:9000"
    http_addr: Address = "localhost:8080"
    allowed_hosts: Annotated[tuple[Annotated[str, AnyCase], ...], Listed] = ()


class Storage(Section):
    data_dir: Path | None = None
    codebase_path: Path | None = None
    mount_path: Path | None = None
    db_path: Path | None = None
    reserve: Bytes = Field(default=512 << 20, ge=0)
    max_file_size: Bytes = Field(default=8 << 30, gt=0)


class Docker(Section):
    host: str = ""
    default_image: str = ""
    allowed_images: Annotated[tuple[str, ...], Listed] = ("**",)
    network_mode: Annotated[Literal["none", "bridge", "host"], AnyCase] = "none"
    enable_networking: bool = False
    warm_sandboxes: int = Field(default=0, ge=0, le=100)
    default_memory: Annotated[Bytes, _zero_or_at_least(MIN_MEMORY_BYTES)] = 0
    default_cpu_quota: Annotated[int, _zero_or_at_least(MIN_CPU_QUOTA)] = 0
    default_pids_limit: int = Field(default=0, ge=0, le=MAX_PIDS)


class Runtime(Section):
    type: Annotated[Literal["bwrap", "docker"], AnyCase] = "bwrap"
    bwrap_path: str = "bwrap"
    uid: int = Field(default=60_900, gt=0, lt=2**31 - 1)
    gate: bool = True
    warm_sandboxes: int = Field(default=4, ge=0, le=100)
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
    disk: Bytes = Field(default=10 << 30, ge=MIN_DISK_BYTES)
    disk_files: int = Field(default=1_000_000, ge=MIN_DISK_FILES)
    max_memory: Annotated[Bytes, _zero_or_at_least(MIN_MEMORY_BYTES)] = 0
    max_cpu_quota: Annotated[int, _zero_or_at_least(MIN_CPU_QUOTA)] = 0
    max_cpu_shares: Annotated[int, _zero_or_at_least(CPU_SHARES_RANGE[0])] = 0
    max_pids: int = Field(default=16_384, ge=0, le=MAX_PIDS)
    max_disk: Annotated[Bytes, _zero_or_at_least(MIN_DISK_BYTES)] = 0
    max_disk_files: Annotated[int, _zero_or_at_least(MIN_DISK_FILES)] = 0


class Sandboxes(Section):
    max_expiration: Seconds = 0
    default_expiration: Seconds = 0
    max_per_user: int = Field(default=0, ge=0)
    cleanup_interval: Seconds = Field(default=10, gt=0)


class Exec(Section):
    on_denial: Annotated[OnDenial, AnyCase] = "error"


class Policies(Section):
    preset_dirs: Annotated[tuple[Path, ...], Listed] = ()


class Logging(Section):
    level: Annotated[Literal["debug", "info", "warn", "warning", "error"], AnyCase] = "info"
    format: Annotated[Literal["text", "json"], AnyCase] = "text"


class Config(Section):
    server: Server = Server()
    access: Access = Access()
    tenants: Tenants = Tenants()
    audit: AuditLog = AuditLog()
    storage: Storage = Storage()
    runtime: Runtime = Runtime()
    network: Network = Network()
    limits: DefaultLimits = DefaultLimits()
    sandbox: Sandboxes = Sandboxes()
    exec: Exec = Exec()
    policies: Policies = Policies()
    logging: Logging = Logging()

    @property
    def network_in_force(self) -> Network:
        return self.network.with_public_internet() if self.runtime.docker.enable_networking else self.network

    @model_validator(mode="after")
    def _names_known_profiles(self) -> Self:
        network = self.network_in_force
        if NO_NETWORK in network.profiles:
            raise ValueError(f"network.profiles cannot define {NO_NETWORK!r}, which is no network at all")
        named = {network.default_profile}.union(
            *(each.network_profiles or () for each in (self.tenants, *self.tenants.overrides.values()))
        )
        if unknown := named - {NO_NETWORK, *network.profiles}:
            raise ValueError(f"network.profiles has no {min(unknown)!r}")
        return self
