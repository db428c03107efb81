"""Root's folder inside a sandbox, through which the server hands scripts and pipes to shells."""

import os
import secrets
from contextlib import suppress

from agentfense_runtimes import kernel, layout


class Channels:
    """Commands cannot list it or change what is in it."""

    def __init__(self) -> None:
        self.mount = kernel.new_mount("tmpfs", {"mode": "0711"})

    def close(self) -> None:
        os.close(self.mount)

    def new_path(self) -> str:
        return f"{layout.CHANNELS}/{secrets.token_hex(6)}"

    def write(self, path: str, content: bytes) -> None:
        descriptor = self._open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        try:
            while content:
                content = content[os.write(descriptor, content) :]
        finally:
            os.close(descriptor)

    def make_pipe(self, path: str) -> tuple[int, int]:
        self.remove(path)
        os.mkfifo(os.path.basename(path), 0o600, dir_fd=self.mount)
        return self._open(path, os.O_RDONLY | os.O_NONBLOCK), self._open(path, os.O_WRONLY)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.basename(path), dir_fd=self.mount)

    def _open(self, path: str, flags: int) -> int:
        return os.open(os.path.basename(path), flags, 0o644, dir_fd=self.mount)
