"""What a host must have before the rest of the server can even be imported."""

import ctypes.util
import grp
import itertools
import os
import platform
import pwd
import re
import sys
from contextlib import suppress

from agentfense_proto.errors import HostCapabilityError

_OLDEST_KERNEL = (5, 19)


def check_host(uid: int) -> None:
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        raise HostCapabilityError("The server needs Linux on x86-64 or ARM64", hint="Run it in a Linux VM.")
    if os.geteuid() != 0:
        raise HostCapabilityError(
            "The server needs root, to make mounts, namespaces and cgroups", hint="Start it with sudo."
        )
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < _OLDEST_KERNEL:
        raise HostCapabilityError(
            f"The server needs Linux 5.19 or later, and this is {platform.release()}",
            hint="Use Debian 12, Ubuntu 24.04 or later.",
        )
    if ctypes.util.find_library("seccomp") is None:
        raise HostCapabilityError("libseccomp was not found", hint="Run 'apt-get install libseccomp2'.")
    if sys.getfilesystemencoding() != "utf-8":
        raise HostCapabilityError("The locale does not use UTF-8 for file names", hint="Set PYTHONUTF8=1.")
    for lookup, number in itertools.product((pwd.getpwuid, grp.getgrgid), (uid, uid + 1)):
        with suppress(KeyError):
            raise HostCapabilityError(
                f"Sandboxes run with the id {number}, which the host gives to {lookup(number)[0]!r}",
                hint="Set runtime.uid so that no user or group of the host has it, or the next number.",
            )
