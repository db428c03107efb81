"""Where things are inside a sandbox."""

from collections.abc import Iterable

USER = "agent"
HOSTNAME = "sandbox"
WORKSPACE = "/workspace"
TMP = "/tmp"
HOME = f"/home/{USER}"
PRIVATE = (TMP, HOME)
SHARED_MEMORY = "/dev/shm"
CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CHANNELS = "/run/agentfense"
"""Root's folder for the pipes and scripts of commands."""
SANDBOXS_HOME = f"{CHANNELS}/home"
"""In an annex."""

USR_ALIASES = ("bin", "sbin", "lib", "lib32", "lib64", "libx32")
SYSTEM_FOLDERS = {*USR_ALIASES, "usr", "etc", "dev", "proc", "run", "var", "home", "tmp", "workspace"}
"""No write rule's folder gets a link under one of these names."""


def linked_folders(write_folders: Iterable[str]) -> set[str]:
    """The names in the sandbox's root that are links into the workspace, as /output is."""
    return {folder.partition("/")[0] for folder in write_folders} - SYSTEM_FOLDERS
