"""Finds the cgroup of the server or of a container, and makes room beneath it."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import PurePosixPath

from agentfense_proto.errors import HostCapabilityError
from agentfense_runtimes.cgroups import CONTROLLERS, V1_CONTROLLERS, Cgroup, read_file

_LEAF = "agentfense-host"
_FIX = (
    "Start the server in a writable cgroup with the cpu, memory and pids controllers: under systemd with "
    "Delegate=yes, and in a container with /sys/fs/cgroup mounted read-write."
)


def cgroup_folders(pid: int | str) -> dict[str, str]:
    """A process's group in each hierarchy, by controller."""
    memberships = {}
    for line in read_file(f"/proc/{pid}/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        memberships.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))

    folders = {}
    for line in read_file("/proc/self/mountinfo").splitlines():
        fields = line.split(" ")
        root, mount_point, file_system, options = fields[3], fields[4], fields[-3], fields[-1]
        # In /proc/self/cgroup, the v2 hierarchy is the one that names no controller.
        for controller in {"cgroup": options.split(","), "cgroup2": [""]}.get(file_system, []):
            if controller in memberships and memberships[controller].is_relative_to(root):
                folder = mount_point / memberships[controller].relative_to(root)
                if os.path.isdir(folder):
                    folders[controller] = str(folder)
    return folders


def cgroup_of(pid: int | str = "self") -> Cgroup:
    folders = cgroup_folders(pid)
    if all(controller in folders for controller in V1_CONTROLLERS):
        return Cgroup({controller: folders[controller] for controller in V1_CONTROLLERS}, unified=False)
    available = set(folders)
    if "" in folders:
        unified = folders[""].removesuffix(f"/{_LEAF}")
        unified_controllers = set(read_file(f"{unified}/cgroup.controllers").split())
        if unified_controllers.issuperset(CONTROLLERS):
            return Cgroup(dict.fromkeys(CONTROLLERS, unified), unified=True)
        available |= unified_controllers
    missing = (
        ", ".join(name for name in CONTROLLERS if name not in available) or "cpuacct, or v1 and v2 are mixed"
    )
    raise HostCapabilityError(f"There is no usable cgroup (missing controllers: {missing})", hint=_FIX)


@contextmanager
def server_cgroup(name: str) -> Iterator[Cgroup]:
    """The parent of all sandboxes' groups. What a crashed server left under that name is killed first."""
    own = cgroup_of()
    group = own.child(name)
    try:
        make_room(own)
        group.remove()
        group.create().delegate_controllers()
    except OSError as error:
        raise HostCapabilityError(f"There is no usable cgroup: {error}", hint=_FIX) from None
    try:
        yield group
    finally:
        group.remove()


def make_room(own: Cgroup) -> None:
    """A v2 group hands controllers down only while it holds no process, so those move into a leaf."""
    leaf = own.child(_LEAF)
    for attempts_left in reversed(range(10)):
        try:
            own.delegate_controllers()
            return
        except OSError as error:
            if error.errno != errno.EBUSY or not attempts_left:
                raise
        with suppress(FileExistsError):
            leaf.create()
        for pid in own.members():
            with suppress(ProcessLookupError):
                leaf.add(pid)
