"""Reads back from the kernel what confines a sandbox. Anything that is missing stops its start."""

import os

from agentfense_proto.errors import HostCapabilityError
from agentfense_runtimes.cgroups import Cgroup, Limits
from agentfense_runtimes.enclosure import Enclosure

_NAMESPACES = ("mnt", "pid", "net", "ipc", "uts")
_LARGEST_PAGE = 64 << 10  # The kernel rounds a memory limit down to whole pages.


def checked_guarantees(enclosure: Enclosure, cgroup: Cgroup, limits: Limits) -> dict[str, str]:
    in_force = cgroup.limits_in_force()
    held = {
        f"its own {name} namespace": enclosure.namespace(name) != os.readlink(f"/proc/self/ns/{name}")
        for name in _NAMESPACES
    }
    held["its memory limit"] = 0 <= limits.memory_bytes - in_force.memory_bytes < _LARGEST_PAGE
    held["its CPU quota"] = in_force.cpu_quota == limits.cpu_quota
    held["its pids limit"] = in_force.pids_limit == limits.pids_limit
    held["a network with only loopback"] = enclosure.has_no_route_out()
    if missing := [name for name, is_held in held.items() if not is_held]:
        raise HostCapabilityError(f"The sandbox was not started, because it lacks {' and '.join(missing)}")
    return {
        "namespaces": " ".join(_NAMESPACES),
        "network": "loopback only",
        "cgroup": "v2" if cgroup.unified else "v1",
        "memory": f"{in_force.memory_bytes} bytes, swap included",
        "cpu": f"{in_force.cpu_quota} µs in 100 ms" if in_force.cpu_quota else "shares only",
        "pids": str(in_force.pids_limit),
        # Each launch sets these, and ends if it cannot.
        "privileges": "no capabilities, no_new_privs, seccomp",
        "security_module": enclosure.security_label[1].removeprefix("exec ")
        if enclosure.security_label
        else "none",
    }
