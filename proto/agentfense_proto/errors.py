"""The one table of errors.

A class's `code` is stable, `status` is the gRPC status that it leaves as, and its annotated attributes
travel with it. The published SDK reads UNAVAILABLE as a failure to connect, so nothing else uses it.
"""

from enum import StrEnum
from typing import Any, ClassVar, get_origin

from grpc import StatusCode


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


ERRORS_BY_CODE: dict[str, type["SandboxError"]] = {}


class SandboxError(Exception):
    """Any failure. Raised as itself, it is a fault in the server."""

    code: ClassVar[str] = "internal"
    status: ClassVar[StatusCode] = StatusCode.INTERNAL
    category: ClassVar[Category] = Category.INTERNAL
    retryable: ClassVar[bool] = False
    template: ClassVar[str] = "The server failed unexpectedly"
    default_hint: ClassVar[str] = ""

    details: str = ""
    request_id: str = ""

    def __init__(self, message: str = "", *, hint: str = "", **attributes: Any) -> None:
        if unknown := attributes.keys() - self.attribute_types().keys():
            raise TypeError(f"{type(self).__name__} has no attribute {min(unknown)}")
        vars(self).update(attributes)
        self.message = message or self.template.format_map(self.attributes())
        self.hint = hint or self.default_hint
        self.grpc_code: int = self.status.value[0]
        super().__init__(self.message)

    def __init_subclass__(cls) -> None:
        ERRORS_BY_CODE.setdefault(cls.code, cls)

    @classmethod
    def attribute_types(cls) -> dict[str, type]:
        return {
            name: kind
            for ancestor in reversed(cls.__mro__)
            for name, kind in vars(ancestor).get("__annotations__", {}).items()
            if get_origin(kind) is not ClassVar
        }

    def attributes(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.attribute_types()}

    def __str__(self) -> str:
        sections = [self.message, self.details, self.hint and f"Suggested fix: {self.hint}"]
        return "\n".join(section for section in sections if section)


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
    status = StatusCode.UNAVAILABLE
    category = Category.NETWORK
    retryable = True
    template = "Cannot reach the server at {endpoint}"
    default_hint = "Check that the server runs, and that the endpoint is its gRPC address."
    endpoint: str = ""


class SandboxNotFoundError(SandboxError):
    """The sandbox never existed, was destroyed or has expired."""

    code = "sandbox_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Sandbox {sandbox_id!r} was not found"
    default_hint = "Check the id. A sandbox that was destroyed or has expired is gone: create a new one."
    sandbox_id: str = ""


class SandboxNotRunningError(SandboxError):
    """The call needs a running sandbox."""

    code = "sandbox_not_running"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.ADMISSION
    template = "Sandbox {sandbox_id!r} is not running (status: {current_status})"
    default_hint = "Start it with sandbox.start()."
    sandbox_id: str = ""
    current_status: str = ""


class CommandTimeoutError(_AfterCommand, SandboxError):
    """The command ran past its timeout, and all that it started was killed."""

    code = "command_timeout"
    status = StatusCode.DEADLINE_EXCEEDED
    category = Category.PROCESS
    template = "The command timed out after {timeout_seconds:g} s and was killed"
    default_hint = "Raise the timeout, or run it in the background with '&'."
    timeout_seconds: float = 0.0


class CommandExecutionError(_AfterCommand, SandboxError):
    """The command exited with a code other than 0, and the caller asked to raise on that."""

    code = "command_failed"
    status = StatusCode.ABORTED
    category = Category.PROCESS
    template = "The command exited with code {exit_code}"
    default_hint = "Read its stderr for the cause."


class PermissionDeniedError(_AfterCommand, SandboxError):
    """The command failed on a path that the gate refused."""

    code = "permission_denied"
    status = StatusCode.PERMISSION_DENIED
    category = Category.POLICY
    template = "Permission denied: cannot {operation} {path}: {reason}"
    operation: str = ""
    path: str = ""
    reason: str = ""


class CodebaseError(SandboxError):
    """A call on a codebase cannot be carried out as it stands."""

    code = "codebase_error"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.CONFIGURATION
    template = "The call on codebase {codebase_id!r} failed"
    codebase_id: str = ""


class CodebaseNotFoundError(CodebaseError):
    """The codebase never existed or was deleted."""

    code = "codebase_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Codebase {codebase_id!r} was not found"
    default_hint = "Check the id against list_codebases(), or create a new codebase."


class CodebaseInUseError(CodebaseError):
    """The codebase cannot be deleted while a sandbox refers to it."""

    code = "codebase_in_use"
    category = Category.ADMISSION
    template = "Codebase {codebase_id!r} is in use by {sandbox_ids}"
    default_hint = "Destroy its sandboxes first."
    sandbox_ids: str = ""


class FileNotFoundError(CodebaseError):
    """The codebase has no file at that path."""

    code = "file_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "File {file_path!r} was not found in codebase {codebase_id!r}"
    default_hint = "Paths are relative to the codebase's root. A sandbox's /tmp and $HOME are not part of it."
    file_path: str = ""


class InvalidPathError(CodebaseError):
    """The path leaves the codebase, is not a legal name, or is not a file."""

    code = "invalid_path"
    status = StatusCode.INVALID_ARGUMENT
    template = "Cannot use the path {file_path!r}"
    file_path: str = ""


class UploadError(CodebaseError):
    """The upload was refused or broke off, and changed nothing."""

    code = "upload_failed"
    status = StatusCode.INVALID_ARGUMENT
    template = "The upload of {file_path!r} failed, and the codebase is unchanged"
    file_path: str = ""


class SessionError(SandboxError):
    """A call on a shell session cannot be carried out."""

    code = "session_error"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.ADMISSION
    template = "The call on session {session_id!r} failed"
    session_id: str = ""


class SessionNotFoundError(SessionError):
    """The session never existed, or its sandbox is gone."""

    code = "session_not_found"
    status = StatusCode.NOT_FOUND
    category = Category.NOT_FOUND
    template = "Session {session_id!r} was not found"
    default_hint = "Open a new one with sandbox.session()."


class SessionClosedError(SessionError):
    """The session was closed, its shell exited, or its sandbox stopped."""

    code = "session_closed"
    template = "Session {session_id!r} is closed"
    default_hint = "Open a new one with sandbox.session()."


class SessionBusyError(SessionError):
    """The session's earlier command did not end in time, so this one never started."""

    code = "session_busy"
    retryable = True
    template = "Session {session_id!r} is still running an earlier command"
    default_hint = "A session runs one command at a time: wait for it, or open another session."


class ResourceLimitExceededError(_AfterCommand, SandboxError):
    """The work ran into a limit: `resource_type` says which."""

    code = "resource_limit_exceeded"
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


class InvalidConfigurationError(SandboxError):
    """A request, a rule or a setting is not valid."""

    code = "invalid_configuration"
    status = StatusCode.INVALID_ARGUMENT
    category = Category.CONFIGURATION
    template = "The configuration is not valid"


class HostCapabilityError(SandboxError):
    """The host cannot give the confinement that was asked for, so nothing ran."""

    code = "host_capability_missing"
    status = StatusCode.FAILED_PRECONDITION
    category = Category.HOST_CAPABILITY
    template = "This host cannot confine commands"
