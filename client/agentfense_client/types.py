"""The values that calls take and return."""

from dataclasses import asdict, dataclass, field, fields
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, Self

from agentfense_proto.errors import CommandExecutionError


class Permission(StrEnum):
    NONE = "none"
    VIEW = "view"
    READ = "read"
    WRITE = "write"


class PatternType(StrEnum):
    GLOB = "glob"
    DIRECTORY = "directory"
    FILE = "file"


class SandboxStatus(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"
    ERROR = "error"


class SessionStatus(StrEnum):
    UNKNOWN = "unknown"
    ACTIVE = "active"
    CLOSED = "closed"


class RuntimeType(StrEnum):
    BWRAP = "bwrap"
    DOCKER = "docker"


@dataclass
class ResourceLimits:
    """None asks for the server's default."""

    memory_bytes: int | None = None
    cpu_quota: int | None = None
    """Microseconds in each 100 ms."""
    cpu_shares: int | None = None
    pids_limit: int | None = None
    disk_bytes: int | None = None
    disk_files: int | None = None

    def to_dict(self) -> dict[str, int]:
        return {name: value for name, value in asdict(self).items() if value is not None}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(*(data.get(each.name) for each in fields(cls)))


@dataclass
class PermissionRule:
    pattern: str
    permission: Permission = Permission.READ
    type: PatternType = PatternType.GLOB
    priority: int = 0
    ask: Permission | None = None
    """The level to which a grant may raise it."""

    def to_dict(self) -> dict[str, Any]:
        values = {name: value for name, value in vars(self).items() if value is not None}
        return {name: str(value) if isinstance(value, str) else value for name, value in values.items()}


@dataclass
class Sandbox:
    """Exported as `SandboxInfo`."""

    id: str
    codebase_id: str
    status: SandboxStatus
    permissions: list[PermissionRule] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    runtime: RuntimeType = RuntimeType.BWRAP
    image: str | None = None
    resources: ResourceLimits | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    stopped_at: datetime | None = None
    expires_at: datetime | None = None
    guarantees: dict[str, str] = field(default_factory=dict)
    quarantined: bool = False
    network: str = "none"
    forked_from: str | None = None

    @property
    def isolated(self) -> bool:
        return self.labels.get("agentfense.isolated", "").lower() == "true"


@dataclass
class Codebase:
    id: str
    name: str
    owner_id: str
    size: int = 0
    file_count: int = 0
    created_at: datetime | None = None
    updated_at: datetime | None = None


@dataclass
class Session:
    id: str
    sandbox_id: str
    status: SessionStatus
    shell: str = "/bin/bash"
    created_at: datetime | None = None
    closed_at: datetime | None = None


@dataclass
class Denial:
    """Something that the rules or the network profile refused while a command ran."""

    operation: str
    path: str
    reason: str
    rule: str | None = None
    needs: str | None = None
    """What a grant could open for it: `read`, `write` or `connect`."""


@dataclass
class ExecResult:
    stdout: str
    """With invalid UTF-8 replaced. `stdout_bytes` is exact."""
    stderr: str
    exit_code: int
    duration: timedelta | None = None
    command: str | None = None
    stdout_bytes: bytes = field(default=b"", repr=False)
    stderr_bytes: bytes = field(default=b"", repr=False)
    denials: list[Denial] = field(default_factory=list)
    peak_memory_bytes: int | None = None
    cpu_time: timedelta | None = None
    dropped_bytes: int = 0
    """For a background command: output from its start that the server no longer held."""

    @property
    def success(self) -> bool:
        return self.exit_code == 0

    @property
    def output(self) -> str:
        return "\n".join(text for text in (self.stdout, self.stderr) if text)

    def raise_on_error(self) -> Self:
        if not self.success:
            error = CommandExecutionError(self.command or "", self.exit_code, self.stdout, self.stderr)
            error.result = self
            raise error
        return self


@dataclass
class Output:
    """A piece of a command's output."""

    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass
class NewOutput:
    """What a background command wrote since the last read."""

    stdout: bytes
    stderr: bytes
    dropped_bytes: int
    """Written before these, and no longer held by the server."""
    has_ended: bool


@dataclass
class FileInfo:
    path: str
    name: str
    is_dir: bool
    size: int
    modified_at: datetime | None = None
    mode: int | None = None
    symlink_target: str | None = None


@dataclass
class UploadResult:
    codebase_id: str
    file_path: str
    size: int
    checksum: str


@dataclass
class Transfer:
    """What a folder's upload or download has done so far."""

    files: int = 0
    bytes: int = 0
    """Of content that was sent."""
    unchanged: int = 0
    removed: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """Each path that was left out for another reason than an ignore rule, with that reason."""


@dataclass
class Change:
    """Of a file or a symlink in an isolated sandbox."""

    kind: Literal["added", "changed", "removed", "renamed"]
    path: str
    old_path: str | None = None


@dataclass
class Snapshot:
    id: str
    created_at: datetime | None = None


@dataclass
class KeptVersion:
    """A version of a file that lost to an overlapping write, or that the codebase refused."""

    id: int
    path: str
    reason: str
    sandbox_id: str
    has_content: bool
    kept_at: datetime | None = None


@dataclass
class AuditEvent:
    id: int
    time: datetime | None
    kind: str
    tenant: str
    caller: str
    request_id: str
    sandbox_id: str
    details: dict[str, str]


@dataclass
class Usage:
    """Of a running sandbox. CPU time and denials count from its start."""

    sandbox_id: str
    tenant: str
    cpu_time: timedelta
    memory_bytes: int
    memory_limit_bytes: int
    pids: int
    denials: int
