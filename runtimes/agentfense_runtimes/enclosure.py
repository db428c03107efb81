"""What a runtime supplies: an isolated place to run. All that happens in it is the same for every runtime."""

import os
import signal
import stat
from contextlib import ExitStack, suppress
from typing import NamedTuple, Protocol

from agentfense_runtimes import kernel, layout
from agentfense_runtimes.cgroups import Cgroup, Limits

BASH = "/bin/bash"
USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Enclosure:
    """Namespaces and a root folder, held open by a first process that commands cannot signal."""

    def __init__(
        self, pid: int, cgroup: Cgroup, own_environment: dict[str, str], resources: ExitStack
    ) -> None:
        """What this adds to `resources` stays there until `adopt` takes all of it over."""
        self.parent_cgroup = cgroup
        self.other_cgroup_files: list[str] = []
        """Further groups that each process joins."""
        self.security_label: tuple[str, str] | None = None
        """A file under /proc/self/attr, and what each process writes to it."""
        self.read_only = ["/"]
        """Mounts that nothing may write to, since no disk limit covers them."""
        self.has_trusted_programs = False
        """Whether its bash is the host's, and may be a guest outside the pid namespace."""
        self._process = os.open(f"/proc/{pid}", os.O_PATH)
        resources.callback(os.close, self._process)
        self.pidfd = os.pidfd_open(pid)
        resources.callback(os.close, self.pidfd)
        self.root = os.open("root", os.O_PATH | os.O_DIRECTORY, dir_fd=self._process)
        resources.callback(os.close, self.root)
        self.shell = BASH if stat.S_ISREG(self.mode_of(BASH)) else "/bin/sh"
        self.environment = {
            "LANG": "C.UTF-8",
            "PIP_BREAK_SYSTEM_PACKAGES": "1",  # Debian's pip refuses even an install into $HOME without it.
            **own_environment,
            "PATH": f"{layout.HOME}/.local/bin:{own_environment.get('PATH', USUAL_PATH)}",
            "HOME": layout.HOME,
            "USER": layout.USER,
            "LOGNAME": layout.USER,
            "SHELL": self.shell,
        }
        self._resources = ExitStack()

    def adopt(self, resources: ExitStack) -> "Enclosure":
        self._resources = resources.pop_all()
        return self

    def is_alive(self) -> bool:
        # A dying pid 1 lets go of its root, kills all others, and only then counts as exited.
        return os.access("root", os.F_OK, dir_fd=self._process)

    def namespace(self, name: str) -> str:
        return os.readlink(f"ns/{name}", dir_fd=self._process)

    def has_no_route_out(self) -> bool:
        with open(os.open("net/route", os.O_RDONLY, dir_fd=self._process)) as routes:
            return all(line.startswith(("Iface", "lo\t")) for line in routes)

    def mode_of(self, path: str) -> int:
        """0 if there is nothing."""
        try:
            descriptor = kernel.open_in_root(self.root, path, os.O_PATH, follow_symlinks=True)
        except OSError:
            return 0
        try:
            return os.fstat(descriptor).st_mode
        finally:
            os.close(descriptor)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(self.pidfd, signal.SIGKILL)

    def close(self) -> None:
        self._resources.close()


class Request(NamedTuple):
    sandbox_id: str
    image: str
    image_id: str
    limits: Limits


class Runtime(Protocol):
    def prepare(self, image: str) -> str:
        """Whatever may take long, such as a pull. No lock is held meanwhile. Returns what the name stands for now."""

    def open(self, request: Request) -> Enclosure: ...
