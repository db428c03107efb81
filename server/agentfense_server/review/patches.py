"""Has git write a patch, in a repository that holds only the changed files."""

import codecs
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from agentfense_proto.errors import HostCapabilityError, ResourceLimitExceededError
from agentfense_proto.git_paths import is_gits_own
from agentfense_proto.tree_chunks import PART_BYTES
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.copying import CHUNK_BYTES
from agentfense_runtimes.workspace.records import SYMLINK, Entry
from agentfense_server.review.changes import Change

MAX_CONTENT_BYTES = 256 << 20
_PATIENCE_SECONDS = 120
_FEWER = "Pass paths= for a part of it, or download the files."
# git itself would take any file without a NUL for text. An attribute would not reach symlinks.
_DIFFS = {
    "renamed": ["diff-tree", "-M100%"],
    "text": ["diff-tree", "--text"],
    "binary": ["-c", "diff.default.binary=true", "diff-tree", "--binary"],
}


class Patch:
    def __init__(self, folder: Path) -> None:
        if (program := shutil.which("git")) is None:
            raise HostCapabilityError(
                "The server needs git to make a diff", hint="Run 'apt-get install git' there."
            )
        self._scratch = tempfile.TemporaryDirectory(dir=folder)
        self._repository = Path(self._scratch.name)
        self._git = [
            program,
            f"--git-dir={self._repository}",
            "-c",
            "core.protectNTFS=false",
            "-c",
            "core.fsync=none",
            "-c",
            "pack.compression=0",
            "-c",
            "fastimport.unpackLimit=0",
        ]
        self._kinds: list[str] = []

    def close(self) -> None:
        self._scratch.cleanup()

    def gather(self, changes: Sequence[Change], blobs: Blobs) -> None:
        """Only this needs the codebase's lock."""
        if sum(entry.size for change in changes for _, _, entry in _sides(change)) > MAX_CONTENT_BYTES:
            message = f"The changed files have more than {MAX_CONTENT_BYTES} bytes, the most for one diff"
            raise ResourceLimitExceededError("diff", str(MAX_CONTENT_BYTES), message=message, hint=_FEWER)
        trees: dict[str, tuple[list[bytes], list[bytes]]] = {kind: ([], []) for kind in _DIFFS}
        marks = 0
        with (self._repository / "import").open("wb") as stream:
            for change in changes:
                lines, is_text = [], True
                for side, path, entry in _sides(change):
                    marks += 1
                    is_text &= _write_blob(stream, marks, entry, blobs)
                    lines.append((side, b'M %s :%d "%s"\n' % (_git_mode(entry), marks, _escaped(path))))
                kind = "text" if is_text else "binary"
                # A rename's header has no mode, so `git apply` would not see that a symlink makes way.
                if change.old_path and len(lines) == 2 and change.after and change.after.kind != SYMLINK:
                    kind = "renamed"
                for side, line in lines:
                    trees[kind][side].append(line)
            self._kinds = [kind for kind, sides in trees.items() if any(sides)]
            for kind in self._kinds:
                for side, files in enumerate(trees[kind]):
                    stream.write(f"commit refs/heads/{kind}{side}\ncommitter <> 0 +0000\ndata 0\n".encode())
                    stream.writelines(files)

    def parts(self) -> Iterator[bytes]:
        if not self._kinds:
            return
        for name in ("objects", "refs"):
            (self._repository / name).mkdir()
        (self._repository / "HEAD").write_text("ref: refs/heads/none\n")
        with (
            (self._repository / "import").open("rb") as stream,
            (self._repository / "patch").open("w+b") as patch,
        ):
            self._run(["fast-import", "--quiet", "--depth=0"], stream, patch)
            for kind in self._kinds:
                self._run([*_DIFFS[kind], "-r", "-p", f"{kind}0", f"{kind}1"], stream, patch)
            patch.seek(0)
            while part := patch.read(PART_BYTES):
                yield part

    def _run(self, arguments: list[str], stdin: BinaryIO, stdout: BinaryIO) -> None:
        try:
            subprocess.run(
                [*self._git, *arguments],
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.DEVNULL,  # It would quote names that a sandbox chose.
                cwd=self._repository,
                env={"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"},
                timeout=_PATIENCE_SECONDS,
                check=True,
            )
        except subprocess.TimeoutExpired:
            raise ResourceLimitExceededError("diff_time", f"{_PATIENCE_SECONDS} s", hint=_FEWER) from None


def _sides(change: Change) -> Iterator[tuple[int, str, Entry]]:
    """Without those for which `git apply` would refuse the whole patch."""
    for side, (path, entry) in enumerate(
        [(change.old_path or change.path, change.before), (change.path, change.after)]
    ):
        if (
            entry
            and not is_gits_own(path)
            and not (entry.kind == SYMLINK and path.lower().endswith(".gitmodules"))
        ):
            yield side, path, entry


def _write_blob(stream: BinaryIO, mark: int, entry: Entry, blobs: Blobs) -> bool:
    """Returns whether it is text."""
    stream.write(b"blob\nmark :%d\ndata %d\n" % (mark, entry.size))
    decoder, is_text, left = codecs.getincrementaldecoder("utf-8")(), True, entry.size
    for chunk in _content(entry, blobs):
        stream.write(chunk)
        left -= len(chunk)
        try:
            is_text = is_text and "\0" not in decoder.decode(chunk, final=not left)
        except UnicodeDecodeError:
            is_text = False
    return is_text


def _content(entry: Entry, blobs: Blobs) -> Iterator[bytes]:
    if entry.kind == SYMLINK:
        yield entry.content
        return
    with open(blobs.path(entry.blob), "rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            yield chunk


def _git_mode(entry: Entry) -> bytes:
    return b"120000" if entry.kind == SYMLINK else b"100755" if entry.mode & 0o100 else b"100644"


def _escaped(path: str) -> bytes:
    return re.sub(rb"[^\w/.-]", lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
