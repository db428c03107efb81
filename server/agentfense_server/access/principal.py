"""A caller, once it is known."""

from enum import StrEnum
from typing import NamedTuple

DEFAULT_TENANT = "default"


class Scope(StrEnum):
    READ = "read"
    WRITE = "write"
    EXEC = "exec"
    AUDIT = "audit"
    APPROVE = "approve"
    ADMIN = "admin"
    """Every other scope, over every tenant."""


USUAL_SCOPES = frozenset(Scope) - {Scope.APPROVE, Scope.ADMIN}

_METHODS_BY_SCOPE = {
    Scope.READ: """GetCodebase ListCodebases DownloadFile DownloadTree ListFiles ListKeptVersions GetSandbox
        ListSandboxes GetSession ListSessions ListPresets ListUsage ListSnapshots ListChanges Diff DownloadChanges""",
    Scope.WRITE: """CreateCodebase DeleteCodebase UploadFiles UploadTree CreateSandbox StartSandbox StopSandbox
        DestroySandbox CommitChanges DiscardChanges CreateSnapshot DeleteSnapshot RestoreSnapshot ForkSandbox""",
    # All that a sandbox's rules confine, so a token with only this scope can be given to an agent.
    Scope.EXEC: """Exec ExecStream Interact StartCommand ReadCommand ControlCommand CreateSession DestroySession
        SessionExec SessionExecStream ReadSandboxFile ReadSandboxTree WriteSandboxFile ListSandboxFiles Forward""",
    Scope.AUDIT: "ReadAudit",
    Scope.APPROVE: "CreateGrant",
}
SCOPE_OF_METHOD = {name: scope for scope, names in _METHODS_BY_SCOPE.items() for name in names.split()}
# A client cannot open a sandbox without the first three, and the others show only what its rules do.
_ALSO_WITH_EXEC = {"GetSandbox", "GetCodebase", "GetSession", "ListChanges", "Diff", "DownloadChanges"}


class Principal(NamedTuple):
    name: str
    tenant: str
    scopes: frozenset[Scope]

    def sees(self, tenant: str) -> bool:
        return tenant == self.tenant or Scope.ADMIN in self.scopes

    def may_call(self, method: str) -> bool:
        if method in _ALSO_WITH_EXEC and Scope.EXEC in self.scopes:
            return True
        return Scope.ADMIN in self.scopes or SCOPE_OF_METHOD.get(method) in self.scopes
