"""A sandbox's /tmp and $HOME, which are folders on the host that last as long as it does."""

import os
from pathlib import Path

from agentfense_runtimes import kernel, layout


def private_folders(sandbox_folder: Path, uid: int) -> dict[str, Path]:
    """By their path inside the sandbox. Those that are missing are made."""
    folders = {}
    for name, inside, owner, mode in (("tmp", layout.TMP, 0, 0o1777), ("home", layout.HOME, uid, 0o700)):
        folder = folders[inside] = sandbox_folder / name
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, owner, owner)
        folder.chmod(mode)
    return folders


def mount_private(sandbox_folder: Path, uid: int, inside: str) -> int:
    return kernel.clone_mount(str(private_folders(sandbox_folder, uid)[inside]))
