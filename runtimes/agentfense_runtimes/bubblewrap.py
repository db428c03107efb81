"""The bubblewrap runtime: namespaces and a root folder, with nothing of a codebase in them yet."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

from agentfense_proto.errors import HostCapabilityError
from agentfense_runtimes import layout
from agentfense_runtimes.cgroups import Cgroup
from agentfense_runtimes.enclosure import USUAL_PATH, Enclosure, Request
from agentfense_runtimes.made_up_etc import ADDED_PROGRAMS, build_etc

# The sandbox's pid 1. It is root's, so commands cannot signal it. With SIGCHLD ignored, the kernel reaps
# its orphans. It ends at the end of its input, and takes the whole sandbox along if the server dies.
_INIT = ("/usr/bin/env", "--ignore-signal=CHLD", "cat")


def _await_echo(process: subprocess.Popen[bytes]) -> None:
    """A byte comes back only from pid 1, so after the whole set-up. Anything else is bubblewrap's error."""
    assert process.stdin and process.stdout
    with suppress(BrokenPipeError):
        process.stdin.write(b"\0")
    if (first := process.stdout.read(1)) != b"\0":
        process.stdin.close()
        complaint = (first + process.stdout.read()).decode(errors="replace").strip()
        raise HostCapabilityError(
            f"bubblewrap could not make a sandbox: {complaint}",
            hint="Run the server as root on a host that lets root make namespaces and mounts.",
        )
    process.stdout.close()


def find_program(program: str) -> str:
    if found := shutil.which(program):
        return found
    raise HostCapabilityError(
        f"bubblewrap was not found (looked for {program!r})",
        hint="Install it with 'apt-get install bubblewrap', or set runtime.bwrap_path.",
    )


class Bubblewrap:
    def __init__(self, program: str, etc: Path, uid: int, cgroup: Cgroup) -> None:
        found = find_program(program)
        build_etc(etc, uid)
        self._command = [found, *_options(etc), *_INIT]
        self._cgroup = cgroup

    def prepare(self, image: str) -> str:
        return ""

    def open(self, request: Request) -> Enclosure:
        with ExitStack() as resources:
            info_read, info_write = os.pipe()
            with open(info_read, "rb") as info:
                try:
                    process = subprocess.Popen(
                        [self._command[0], "--info-fd", str(info_write), *self._command[1:]],
                        stdin=subprocess.PIPE,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.STDOUT,
                        pass_fds=[info_write],
                        bufsize=0,
                        env={},
                        start_new_session=True,
                    )
                finally:
                    os.close(info_write)
                resources.enter_context(process)
                _await_echo(process)
                pid = json.load(info)["child-pid"]
            enclosure = Enclosure(
                pid, self._cgroup, {"PATH": f"{USUAL_PATH}:/etc/{ADDED_PROGRAMS}"}, resources
            )
            enclosure.has_trusted_programs = True
            return enclosure.adopt(resources)


def _options(etc: Path) -> list[str]:
    options = ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--as-pid-1"]
    options += ["--hostname", layout.HOSTNAME, "--cap-drop", "ALL", "--chdir", "/"]
    options += ["--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"]
    for name in layout.USR_ALIASES:
        if os.path.islink(f"/{name}"):
            options += ["--symlink", os.readlink(f"/{name}"), f"/{name}"]
        elif os.path.isdir(f"/{name}"):
            options += ["--ro-bind", f"/{name}", f"/{name}"]
    options += ["--ro-bind", str(etc), "/etc", "--ro-bind-try", "/etc/alternatives", "/etc/alternatives"]
    for folder in (layout.WORKSPACE, layout.TMP, layout.HOME, layout.CHANNELS):
        options += ["--dir", folder]
    return [*options, "--dir", "/var", "--symlink", layout.TMP, "/var/tmp"]
