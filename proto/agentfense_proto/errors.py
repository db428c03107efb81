"""The one table of errors.

A class's `code` is stable, `status` is the gRPC status that it leaves as, and its annotated attributes
travel with it. The published SDK reads UNAVAILABLE as a failure to connect, so nothing else uses it.
"""

import inspect
import shlex
from enum import StrEnum
from typing import Any, ClassVar, cast, get_args, get_origin

from grpc import StatusCode

from agentfense_proto.error_text import describe


class Category(StrEnum):
    """What the caller should do next."""

    CONFIGURATION = "configuration"
    HOST_CAPABILITY = "host_capability"
    ADMISSION = "admission"
    NOT_FOUND = "not_found"
    POLICY = "policy"
    PROCESS = "process"
    RESOURCE = "resource"
    NETWORK = "network"
    INTERNAL = "internal"


CATEGORY_ADVICE = {
    Category.CONFIGURATION: "Correct the request, the rule or the setting. The same call will fail again.",
    Category.HOST_CAPABILITY: "The server's operator must mend the host. Nothing ran.",
    Category.ADMISSION: "The object is in the wrong state: start, wait for or replace it.",
    Category.NOT_FOUND: "Check the id or path, or make the object anew.",
    Category.POLICY: "Use another path or host, or get a grant or other rules.",
    Category.PROCESS: "The command or its request is at fault. Read its output, and change it.",
    Category.RESOURCE: "Use less, or raise the limit.",
    Category.NETWORK: "Check that the server is up, and try again. A command may already have run.",
    Category.INTERNAL: "Report it, with the request id.",
}

ERRORS_BY_CODE: dict[str, type["SandboxError"]] = {}


class SandboxError(Exception):
    """The base of all errors. Raised as itself, it is a fault in the server."""

    code: ClassVar[str] = "internal"
    status: ClassVar[StatusCode] = StatusCode.INTERNAL
    category: ClassVar[Category] = Category.INTERNAL
    retryable: ClassVar[bool] = False
    """Whether the same call may succeed later, with nothing changed."""
    positional: ClassVar[tuple[str, ...]] = ("message", "details", "grpc_code")
    """The constructor's positional parameters, as in the published SDK."""
    template: ClassVar[str] = "The server failed unexpectedly"
    default_hint: ClassVar[str] = "Look for the request id in the server's log."
    default_commands: ClassVar[tuple[str, ...]] = ()

    details: str | None = None
    request_id: str = ""

    def __init__(self, *values: Any, **fields: Any) -> None:
        """Takes the class's attributes, and `message`, `hint`, `examples` and `commands`."""
        if len(values) > len(self.positional):
            raise TypeError(f"{type(self).__name__} takes only {', '.join(self.positional)} by position")
        fields.update(zip(self.positional, values, strict=False))
        for name in self.attribute_types().keys() & fields.keys():
            setattr(self, name, fields.pop(name))
        attributes = self.attributes()
        self.message: str = fields.pop("message", "") or self.template.format_map(attributes)
        self.hint: str = fields.pop("hint", "") or self.default_hint
        self.examples: tuple[str, ...] = tuple(fields.pop("examples", ()))
        quoted = {name: shlex.quote(str(value)) for name, value in attributes.items()}
        self.commands: tuple[str, ...] = tuple(
            fields.pop("commands", None) or (command.format_map(quoted) for command in self.default_commands)
        )
        self.grpc_code: int = fields.pop("grpc_code", None) or self.status.value[0]
        self.result: Any = None
        """In the client, the ExecResult of the command that this error followed, if any."""
        if fields:
            raise TypeError(f"{type(self).__name__} has no attribute {min(fields)}")
        super().__init__(self.message)

    def __init_subclass__(cls) -> None:
        ERRORS_BY_CODE.setdefault(cls.code, cls)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (), {**vars(self), "args": self.args}

    @classmethod
    def attribute_types(cls) -> dict[str, type]:
        return {
            name: tuple if cast(object, get_origin(kind)) is tuple else (get_args(kind) or (kind,))[0]
            for ancestor in reversed(cls.__mro__)
            for name, kind in inspect.get_annotations(ancestor).items()
            if cast(object, get_origin(kind)) is not ClassVar
        }

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_types()}

    def as_json(self) -> dict[str, Any]:
        names = ("code", "category", "retryable", "grpc_code", "message", "hint", "examples", "commands")
        return {name: getattr(self, name) for name in names} | {"attributes": self.attributes()}

    def __str__(self) -> str:
        return describe(self.attributes(), self.message, self.hint, self.examples, self.commands)


ERRORS_BY_CODE[SandboxError.code] = SandboxError


class _AfterCommand:
    """What an error keeps of the command that it follows."""

    command: str = ""
    exit_code: int = 0
    stdout: str = ""
    stderr: str = ""


class ConnectionError(SandboxError):
    """The server cannot be reached."""

    code = "connection_failed"
    positional: ClassVar[tuple[str, ...]] = ("endpoint", "details", "grpc_code")
    default_commands: ClassVar[tuple[str, ...]] = ("sudo agentfense-server",)
    status = StatusCode.UNAVAILABLE
    category = Category.NETWORK
    retryable = True
    template = "Cannot reach the server at {endpoint}"
    default_hint = "Check that the server runs, and that the endpoint is its gRPC address."
    endpoint: str = ""


class ServerStoppingError(ConnectionError):
    """The server is finishing its calls before it stops, and did not begin this one."""

    code = "server_stopping"
    template = "The server is stopping"
    default_hint = "Try again once it is back."


class SandboxNotFoundError(SandboxError):
    """The sandbox never existed, was destroyed or has expired."""

    code = "sandbox_not_found"
    positional: ClassVar[tuple[str, ...]] = ("sandbox_id", "details")
    default_commands: ClassVar[tuple[str, ...]] = ("agentfense ls",)
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Sandbox {sandbox_id!r} was not found"
    default_hint = "Check the id. A sandbox that was destroyed or has expired is gone: create a new one."
    sandbox_id: str = ""


class SandboxNotRunningError(SandboxError):
    """The call needs a running sandbox."""

    code = "sandbox_not_running"
    positional: ClassVar[tuple[str, ...]] = ("sandbox_id", "current_status", "details")
    default_commands: ClassVar[tuple[str, ...]] = ("agentfense start {sandbox_id}",)
    status = StatusCode.FAILED_PRECONDITION
    category = Category.ADMISSION
    template = "Sandbox {sandbox_id!r} is not running (status: {current_status})"
    default_hint = "Start it with sandbox.start()."
    sandbox_id: str = ""
    current_status: str = ""


class SandboxQuarantinedError(SandboxError):
    """Some of its processes cannot be killed for now. It keeps its resources, and the server keeps trying."""

    code = "sandbox_quarantined"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.HOST_CAPABILITY
    retryable = True
    template = "Sandbox {sandbox_id!r} is in quarantine: its processes have outlived SIGKILL"
    default_hint = "Wait, or have the operator look for a stuck disk or a frozen cgroup."
    sandbox_id: str = ""


class CommandTimeoutError(_AfterCommand, SandboxError):
    """The command ran past its timeout, and all that it started was killed."""

    code = "command_timeout"
    positional: ClassVar[tuple[str, ...]] = ("command", "timeout_seconds", "details")
    status = StatusCode.DEADLINE_EXCEEDED
    category = Category.PROCESS
    template = "The command timed out after {timeout_seconds:g} s and was killed"
    default_hint = "Raise the timeout, or run it in the background with '&'."
    timeout_seconds: float = 0.0


class CommandExecutionError(_AfterCommand, SandboxError):
    """The command exited with a code other than 0, and the caller asked to raise on that."""

    code = "command_failed"
    positional: ClassVar[tuple[str, ...]] = ("command", "exit_code", "stdout", "stderr")
    status = StatusCode.ABORTED
    category = Category.PROCESS
    template = "The command exited with code {exit_code}"
    default_hint = "Read its stderr for the cause."


class PermissionDeniedError(_AfterCommand, SandboxError):
    """The rules refused a file call, or a path on which a command then failed."""

    code = "permission_denied"
    positional: ClassVar[tuple[str, ...]] = ("operation", "path", "details")
    default_hint = "Use a path that the rules allow, or create the sandbox with other rules."
    status = StatusCode.PERMISSION_DENIED
    category = Category.POLICY
    template = "Permission denied: cannot {operation} {path}"
    operation: str = ""
    path: str | None = None
    rule: str | None = None
    """The pattern of the rule that decided, if one matched."""


class NetworkTargetDeniedError(PermissionDeniedError):
    """The command failed after the sandbox's network profile had refused a connection."""

    code = "network_target_denied"
    template = "The connection to {path} was refused"
    default_hint = "Use a host that the sandbox's network profile allows."
    host: str = ""
    port: int = 0


class GrantRequiredError(PermissionDeniedError):
    """The command failed on something that a grant can open. `hosts`, `write` and `read` say what."""

    code = "grant_required"
    template = "The command needs a grant"
    default_hint = "Have an approver call sandbox.grant(command, ...), and run it again with grant=token."
    hosts: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()


class GrantError(SandboxError):
    """A grant was not issued or not accepted, and nothing ran."""

    code = "grant_error"
    status = StatusCode.PERMISSION_DENIED
    category = Category.ADMISSION
    template = "The grant cannot be used"
    default_hint = "Check what the command would do now, and get a new grant."


class GrantDeniedError(GrantError):
    """The grant would open something that the policy plainly denies."""

    code = "grant_denied"
    category = Category.POLICY
    template = "The grant is denied"
    default_hint = "Ask only for hosts under the profile's ask, and for paths whose rule has an ask."


class GrantBadSignatureError(GrantError):
    """The token was not issued by this server, or was changed."""

    code = "grant_bad_signature"
    template = "The grant was not issued by this server"
    default_hint = "Pass the token exactly as sandbox.grant() returned it."


class GrantExpiredError(GrantError):
    """The grant was not spent within its ttl."""

    code = "grant_expired"
    template = "The grant has expired"


class GrantReplayedError(GrantError):
    """The grant has been spent."""

    code = "grant_replayed"
    template = "The grant has already been spent"


class GrantWrongCommandError(GrantError):
    """The grant is for another sandbox, command, folder, environment or input."""

    code = "grant_wrong_command"
    template = "The grant is for another sandbox, command, workdir, env or stdin"
    default_hint = "Pass to run() exactly what was passed to grant(). Input cannot be streamed under a grant."


class GrantTargetChangedError(GrantError):
    """A path that the grant opens is no longer what it was when the grant was issued."""

    code = "grant_target_changed"
    template = "A path that the grant opens has changed since it was issued"


class GrantGuaranteeMismatchError(GrantError):
    """The sandbox's rules, network profile or confinement differ from when the grant was issued."""

    code = "grant_guarantee_mismatch"
    template = "The sandbox's policy or guarantees have changed since the grant was issued"


class PortUnreachableError(SandboxError):
    """A forwarded connection found no server in the sandbox, or broke off."""

    code = "port_unreachable"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.PROCESS
    retryable = True
    template = "Cannot reach port {port} in the sandbox"
    default_hint = "Start a server that listens there, on localhost or on all addresses."
    port: int = 0


class AccessDeniedError(SandboxError):
    """This caller may not make this call."""

    code = "access_denied"
    status = StatusCode.PERMISSION_DENIED
    category = Category.ADMISSION
    template = "This caller may not make this call"
    default_hint = "Ask the server's operator for access."


class CodebaseError(SandboxError):
    """A call on a codebase cannot be carried out as it stands."""

    code = "codebase_error"
    default_hint = "The message names the cause."
    status = StatusCode.FAILED_PRECONDITION
    category = Category.CONFIGURATION
    template = "The call on codebase {codebase_id!r} failed"
    codebase_id: str = ""


class CodebaseNotFoundError(CodebaseError):
    """The codebase never existed or was deleted."""

    code = "codebase_not_found"
    positional: ClassVar[tuple[str, ...]] = ("codebase_id", "details")
    default_commands: ClassVar[tuple[str, ...]] = ("agentfense codebase ls",)
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Codebase {codebase_id!r} was not found"
    default_hint = "Check the id against list_codebases(), or create a new codebase."


class CodebaseInUseError(CodebaseError):
    """The codebase cannot be deleted while a sandbox refers to it."""

    code = "codebase_in_use"
    default_commands: ClassVar[tuple[str, ...]] = ("agentfense ls --codebase {codebase_id}",)
    category = Category.ADMISSION
    template = "Codebase {codebase_id!r} is in use by {sandbox_ids}"
    default_hint = "Destroy its sandboxes first."
    sandbox_ids: str = ""


class FileNotFoundError(CodebaseError):
    """The codebase has no file at that path."""

    code = "file_not_found"
    positional: ClassVar[tuple[str, ...]] = ("codebase_id", "file_path", "details")
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "File {file_path!r} was not found in codebase {codebase_id!r}"
    default_hint = "Paths are relative to the codebase's root. A sandbox's /tmp and $HOME are not part of it."
    file_path: str = ""


class InvalidPathError(CodebaseError):
    """The path leaves the codebase, is not a legal name, or is not a file."""

    code = "invalid_path"
    default_hint = "Name a file by its path from the codebase's root."
    status = StatusCode.INVALID_ARGUMENT
    template = "Cannot use the path {file_path!r}"
    file_path: str = ""


class UploadError(CodebaseError):
    """The upload was refused or broke off, and changed nothing."""

    code = "upload_failed"
    positional: ClassVar[tuple[str, ...]] = ("file_path", "codebase_id", "details")
    default_hint = "Mend the cause, and send it again."
    status = StatusCode.INVALID_ARGUMENT
    template = "The upload of {file_path!r} failed, and the codebase is unchanged"
    file_path: str = ""


class ConflictError(CodebaseError):
    """Someone else has changed `paths` meanwhile. Nothing was written."""

    code = "conflict"
    status = StatusCode.ABORTED
    category = Category.ADMISSION
    template = "Paths have changed meanwhile"
    default_hint = "Leave those paths out, or redo the work in a new sandbox: diff() gives it as a patch."
    paths: tuple[str, ...] = ()

    @classmethod
    def naming(cls, paths: list[str], where: str, **fields: Any) -> "ConflictError":
        more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
        named = ", ".join(map(repr, paths[:10]))
        return cls(f"{where} has changed meanwhile at {named}{more}", paths=tuple(paths), **fields)


class NotIsolatedError(SandboxError):
    """The call needs an isolated sandbox. This one's work goes straight into its codebase."""

    code = "not_isolated"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.CONFIGURATION
    template = "Sandbox {sandbox_id!r} is not isolated, so its work is already in its codebase"
    default_hint = (
        "Create it with isolated=True, --isolated or the label agentfense.isolated=true, or fork it."
    )
    sandbox_id: str = ""


class SnapshotNotFoundError(SandboxError):
    """The sandbox has no snapshot with that id."""

    code = "snapshot_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Sandbox {sandbox_id!r} has no snapshot {snapshot_id!r}"
    default_hint = "A snapshot belongs to the sandbox that took it. list_snapshots() shows them."
    sandbox_id: str = ""
    snapshot_id: str = ""


class SessionError(SandboxError):
    """A call on a shell session cannot be carried out."""

    code = "session_error"
    default_hint = "Open a new one with sandbox.session()."
    status = StatusCode.FAILED_PRECONDITION
    category = Category.ADMISSION
    template = "The call on session {session_id!r} failed"
    session_id: str = ""


class SessionNotFoundError(SessionError):
    """The session never existed, or its sandbox is gone."""

    code = "session_not_found"
    positional: ClassVar[tuple[str, ...]] = ("session_id", "details")
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Session {session_id!r} was not found"


class SessionClosedError(SessionError):
    """The session was closed, its shell exited, or its sandbox stopped."""

    code = "session_closed"
    positional: ClassVar[tuple[str, ...]] = ("session_id", "details")
    template = "Session {session_id!r} is closed"


class SessionBusyError(SessionError):
    """The session's earlier command did not end in time, so this one never started."""

    code = "session_busy"
    retryable = True
    template = "Session {session_id!r} is still running an earlier command"
    default_hint = "A session runs one command at a time: wait for it, or open another session."


class ResourceLimitExceededError(_AfterCommand, SandboxError):
    """The work ran into a limit: `resource_type` says which."""

    code = "resource_limit_exceeded"
    positional: ClassVar[tuple[str, ...]] = ("resource_type", "limit", "details")
    default_hint = "Use less, or raise the limit."
    status = StatusCode.RESOURCE_EXHAUSTED
    category = Category.RESOURCE
    template = "The sandbox's {resource_type} limit of {limit} was exceeded"
    resource_type: str = ""
    limit: str = ""


class OutOfMemoryError(ResourceLimitExceededError, CommandExecutionError):
    """The command failed after the kernel killed one of its processes for memory."""

    code = "out_of_memory"
    template = "The command was killed at the sandbox's memory limit of {limit} bytes"
    default_hint = "Use less memory, or raise ResourceLimits(memory_bytes=...)."


class QuotaExceededError(ResourceLimitExceededError):
    """The tenant already has as much as it may. Nothing was started or stored."""

    code = "quota_exceeded"
    category = Category.ADMISSION
    retryable = True
    template = "The tenant {tenant!r} is at its {resource_type} quota of {limit}"
    tenant: str = ""


class OutputLimitError(ResourceLimitExceededError):
    """The command wrote more than a result may hold, and was killed."""

    code = "output_limit_exceeded"
    category = Category.PROCESS
    template = "The command wrote more than {limit} bytes of output"
    default_hint = "Use sandbox.stream(), send the output to a file, or raise max_output_bytes."


class UploadLimitError(ResourceLimitExceededError, UploadError):
    """The file is too large, or the server's disk is full. The codebase is unchanged."""

    code = "upload_limit_exceeded"
    template = "The upload of {file_path!r} ran into the {resource_type} limit of {limit}"


class InvalidUploadPathError(InvalidPathError, UploadError):
    """No file can be stored at that path. The codebase is unchanged."""

    code = "invalid_upload_path"


class UploadInterruptedError(ConnectionError, UploadError):
    """The connection broke during an upload, which was stored either whole or not at all."""

    code = "upload_interrupted"
    template = "The connection to {endpoint} broke during the upload of {file_path!r}"
    default_hint = "Send it again once the server is back."


class DownloadError(CodebaseError):
    """A download cannot be written safely to its destination."""

    code = "download_failed"
    template = "Cannot write {file_path!r} to the destination"
    default_hint = "Download into an empty folder that you can write to."
    file_path: str = ""


class CommandNotFoundError(SandboxError):
    """The sandbox has no running or background command with that id."""

    code = "command_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Command {command_id!r} was not found"
    default_hint = "It has ended. A sandbox remembers its last 32 finished background commands."
    command_id: str = ""


class TerminalUnavailableError(SandboxError):
    """A terminal was asked for and cannot be had, so nothing ran."""

    code = "terminal_unavailable"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.PROCESS
    template = "No terminal can be had"
    default_hint = "Run the command without a terminal."


class UnsupportedCallError(SandboxError):
    """The server does not have this method."""

    code = "unsupported_call"
    status = StatusCode.UNIMPLEMENTED
    category = Category.HOST_CAPABILITY
    template = "The server does not have this method"
    default_hint = "Point the client at an agentfense-server that is at least as new as it is."


class InvalidConfigurationError(SandboxError):
    """A request, a rule or a setting is not valid."""

    code = "invalid_configuration"
    default_hint = "Correct the value that the message names."
    status = StatusCode.INVALID_ARGUMENT
    category = Category.CONFIGURATION
    template = "The configuration is not valid"


class ImageNotAllowedError(InvalidConfigurationError):
    """The operator restricts images. `examples` lists the patterns that are allowed."""

    code = "image_not_allowed"
    template = "The image {image!r} is not allowed on this server"
    default_hint = "Use an allowed image, or ask the operator to add it to runtime.docker.allowed_images."
    image: str = ""


class ImagePullError(InvalidConfigurationError):
    """The engine does not have the image, and could not pull it."""

    code = "image_pull_failed"
    template = "The image {image!r} could not be pulled"
    default_hint = "Check its name and tag, and that the server's host can reach and log in to its registry."
    default_commands: ClassVar[tuple[str, ...]] = ("docker pull {image}",)
    image: str = ""


class ImageUnusableError(InvalidConfigurationError):
    """No sandbox can run in the image."""

    code = "image_unusable"
    template = "The image {image!r} cannot be used"
    default_hint = "Use an image for this machine's architecture that has /bin/sh."
    image: str = ""


class UnknownPresetError(InvalidConfigurationError, ValueError):
    """There is no preset of that name. `examples` lists those that there are."""

    code = "unknown_preset"
    template = "There is no preset named {preset!r}"
    default_hint = "Use one of the known presets."
    preset: str = ""


class HostCapabilityError(SandboxError):
    """The host cannot give the confinement that was asked for, so nothing ran."""

    code = "host_capability_missing"
    default_hint = "Mend the server's host. Nothing runs unconfined instead."
    status = StatusCode.FAILED_PRECONDITION
    category = Category.HOST_CAPABILITY
    template = "This host cannot confine commands"


class RuntimeUnavailableError(HostCapabilityError):
    """The Docker engine does not answer. No other runtime is used in its place."""

    code = "runtime_unavailable"
    retryable = True
    template = "The Docker engine does not answer"
    default_hint = "Start Docker on the server's host, set runtime.docker.host, or ask for bubblewrap."
