"""System calls that Python's library lacks. The only package that touches ctypes."""

from agentfense_runtimes.kernel.disks import (
    enforces_project_quotas,
    limit_project,
    project_use,
    sync_file_system,
    sync_path,
)
from agentfense_runtimes.kernel.libc import AT_FDCWD
from agentfense_runtimes.kernel.mounts import attach_mount, clone_mount, make_read_only, new_mount
from agentfense_runtimes.kernel.paths import PATH_MAX, PathReader, exists_in_root, open_beneath, open_in_root
from agentfense_runtimes.kernel.process import (
    CLONE_NEWCGROUP,
    CLONE_NEWIPC,
    CLONE_NEWNET,
    CLONE_NEWNS,
    CLONE_NEWPID,
    CLONE_NEWUSER,
    CLONE_NEWUTS,
    SECCOMP_CALL_BY_MACHINE,
    adopt_orphans,
    become_unprivileged,
    empty_bounding_set,
    install_filter,
    join_namespaces,
    return_free_memory,
    unshare,
)

__all__ = [
    "AT_FDCWD",
    "CLONE_NEWCGROUP",
    "CLONE_NEWIPC",
    "CLONE_NEWNET",
    "CLONE_NEWNS",
    "CLONE_NEWPID",
    "CLONE_NEWUSER",
    "CLONE_NEWUTS",
    "PATH_MAX",
    "SECCOMP_CALL_BY_MACHINE",
    "PathReader",
    "adopt_orphans",
    "attach_mount",
    "become_unprivileged",
    "clone_mount",
    "empty_bounding_set",
    "enforces_project_quotas",
    "exists_in_root",
    "install_filter",
    "join_namespaces",
    "limit_project",
    "make_read_only",
    "new_mount",
    "open_beneath",
    "open_in_root",
    "project_use",
    "return_free_memory",
    "sync_file_system",
    "sync_path",
    "unshare",
]
