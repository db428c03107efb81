"""Opens paths that someone untrusted has chosen, and reads them from their memory."""

import ctypes
import errno
import functools
import os
import struct

from agentfense_runtimes.kernel.libc import checked, libc, long, syscall

_RESOLVE_NO_MAGICLINKS = 0x02
_RESOLVE_NO_SYMLINKS = 0x04
_RESOLVE_BENEATH = 0x08
_RESOLVE_IN_ROOT = 0x10
_OPENAT2 = 437

PATH_MAX = 4096
_PAGE_SIZE = 4096


@functools.cache
def _open_how(flags: int, resolve: int) -> tuple[bytes, ctypes.c_long]:
    how = struct.pack("QQQ", flags | os.O_CLOEXEC, 0, resolve)
    return how, long(len(how))


def open_beneath(folder: int, path: str, flags: int) -> int:
    """Follows no symlink at any step: ELOOP. With O_PATH | O_NOFOLLOW, a last one is opened itself."""
    how = _open_how(flags, _RESOLVE_BENEATH | _RESOLVE_NO_SYMLINKS)
    return checked(syscall(_OPENAT2, folder, os.fsencode(path or "."), *how), path)


def open_in_root(root: int, path: str, flags: int, *, follow_symlinks: bool = False) -> int:
    """Resolves the path as a process would whose root folder is `root`."""
    resolve = _RESOLVE_IN_ROOT | (_RESOLVE_NO_MAGICLINKS if follow_symlinks else _RESOLVE_NO_SYMLINKS)
    return checked(_open_with_retries(root, path, flags, resolve), path)


def exists_in_root(root: int, path: str, flags: int) -> bool:
    """Fails as `open_in_root` does. The gate asks this of each new file, and an exception for each is slow."""
    descriptor = _open_with_retries(root, path, os.O_PATH | flags, _RESOLVE_IN_ROOT | _RESOLVE_NO_SYMLINKS)
    if descriptor < 0 and ctypes.get_errno() == errno.ENOENT:
        return False
    os.close(checked(descriptor, path))
    return True


def _open_with_retries(root: int, path: str, flags: int, resolve: int) -> int:
    encoded, (how, size) = os.fsencode(path), _open_how(flags, resolve)
    # A rename or mount anywhere on the host during a step through ".." makes the kernel ask for a retry.
    for _ in range(64):
        descriptor: int = syscall(_OPENAT2, root, encoded, how, size)
        if descriptor >= 0 or ctypes.get_errno() != errno.EAGAIN:
            break
    return descriptor


class PathReader:
    """Reads paths from other processes' memory. Its buffers are reused, so each thread needs its own."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE_SIZE + 1)
        self._local = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), _PAGE_SIZE)
        self._remote = (ctypes.c_size_t * 2)()
        self._one, self._no_flags = long(1), long(0)

    def read(self, pid: int, address: int) -> str:
        path = b""
        while len(path) < PATH_MAX:
            # The next page may be unmapped, so no read goes past this one.
            self._remote[0], self._remote[1] = address, _PAGE_SIZE - address % _PAGE_SIZE
            count = libc.process_vm_readv(
                pid, self._local, self._one, self._remote, self._one, self._no_flags
            )
            self._buffer[checked(count, "process_vm_readv")] = b"\0"
            part: bytes = self._buffer.value
            path += part
            if len(part) < count:
                return path.decode(errors="surrogateescape")
            address += count
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
