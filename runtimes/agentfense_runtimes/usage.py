"""Measures the memory and CPU time of one command, in a cgroup that earlier commands may have used."""

import os
from contextlib import suppress
from typing import NamedTuple

from agentfense_runtimes.cgroups import Cgroup, read_file

_NEGLIGIBLE_BYTES = 2 << 20


class Usage(NamedTuple):
    peak_memory_bytes: int = 0
    """Above what the group held at the start. As for the limit, the page cache that it filled counts."""
    cpu_seconds: float = 0.0


class Meter:
    def __init__(self, cgroup: Cgroup) -> None:
        self._cgroup = cgroup
        self._memory_before, self._cpu_before = cgroup.memory_in_use(), cgroup.cpu_seconds()
        # On v2 a reset holds only for the descriptor that it was written to.
        self._peak = os.open(cgroup.peak_memory_file(), os.O_RDWR)
        with suppress(OSError):
            os.write(self._peak, b"0")

    def finish(self) -> Usage:
        try:
            peak = int(os.pread(self._peak, 32, 0))
            return Usage(
                max(peak - self._memory_before, 0), max(self._cgroup.cpu_seconds() - self._cpu_before, 0)
            )
        except OSError:  # The group went with its container.
            return Usage()
        finally:
            os.close(self._peak)


def has_stale_peak(cgroup: Cgroup) -> bool:
    """Before Linux 6.12, v2 cannot reset a peak, so the next command needs a new group."""
    if not cgroup.unified or os.stat(cgroup.peak_memory_file()).st_mode & 0o200:
        return False
    return int(read_file(cgroup.peak_memory_file())) - cgroup.memory_in_use() > _NEGLIGIBLE_BYTES
