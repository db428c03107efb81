"""Blobs, and the views that are made of them."""

import errno
import hashlib
import os
import random
import stat
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from agentfense_policies.policy import policy_for
from agentfense_policies.rules import Level, Rule
from agentfense_runtimes import light_python
from agentfense_runtimes.workspace.blobs import Blobs
from agentfense_runtimes.workspace.placement import Placement
from agentfense_runtimes.workspace.records import FILE, FOLDER, SYMLINK, Entry
from agentfense_runtimes.workspace.tree import Tree, ancestors_of, join
from agentfense_runtimes.workspace.view import TREE, build_view

UID = 4321
POLICY = policy_for(
    (
        Rule("**/*", Level.WRITE),
        Rule("**/*.read", Level.READ, 1),
        Rule("**/*.view", Level.VIEW, 1),
        Rule("**/*.none", Level.NONE, 2),
    )
)


def random_codebase(rng, folder, size, keep_free=0):
    folder.mkdir()
    blobs, entries, folders = Blobs(folder, 1 << 30), Tree(), [""]
    for number in range(size):
        suffix = rng.choices(["", ".read", ".view", ".none"], [30, 1, 1, 1])[0]
        path, time = join(rng.choice(folders[-20:] + folders[:3]), f"{number}{suffix}"), rng.getrandbits(60)
        if (kind := rng.choice([FOLDER, SYMLINK, FILE, FILE, FILE])) == FOLDER:
            entries.put(path, Entry(FOLDER, rng.choice([0o700, 0o775, 0o500]), time))
            folders.append(path)
        elif kind == SYMLINK:
            entries.put(path, Entry(SYMLINK, 0o777, time, 1, b"/"))
        else:
            mode = rng.choice([0o600, 0o666, 0o755])
            blob = blobs.add([path.encode()[: rng.randrange(9)]], mode, time)
            entries.put(path, Entry(FILE, mode, time, blob.size, blob.digest, blob.name))
    return SimpleNamespace(entries=entries, generation=0, blobs=Blobs(folder, 1 << 30, keep_free))


@pytest.mark.parametrize("size", [300, 2500], ids=["made by the server", "made by other processes"])
def test_each_path_of_a_view_has_the_owner_mode_time_and_content_of_its_level(tmp_path, size):
    codebase = random_codebase(random.Random(size), tmp_path / "blobs", size)
    root = build_view(tmp_path / "view", codebase, Placement(POLICY, codebase.blobs, UID)).layers[0] / TREE
    shown = {path: level for path in codebase.entries.by_path if (level := POLICY.level(path)) > Level.NONE}
    protected = {
        each for path, level in shown.items() if level < Level.WRITE for each in (path, *ancestors_of(path))
    }
    found = [os.path.join(top, name) for top, folders, files in os.walk(root) for name in folders + files]
    assert {os.path.relpath(path, root) for path in found} == shown.keys()
    for path, level in shown.items():
        entry, status = codebase.entries[path], (root / path).lstat()
        assert (stat.S_IFMT(status.st_mode), status.st_mtime_ns) == (entry.kind, entry.mtime_ns)
        assert status.st_uid == status.st_gid == (0 if path in protected else UID)
        if entry.kind == FOLDER:
            assert stat.S_IMODE(status.st_mode) == (0o1777 if path in protected else entry.mode)
        elif entry.kind == FILE:
            modes = {Level.WRITE: entry.mode, Level.READ: entry.mode & 0o111 | 0o644, Level.VIEW: 0}
            content = bytes(entry.size) if level is Level.VIEW else path.encode()[: entry.size]
            assert (stat.S_IMODE(status.st_mode), (root / path).read_bytes()) == (modes[level], content)


def test_a_full_disk_in_another_process_is_a_full_disk_in_the_server(tmp_path):
    codebase = random_codebase(random.Random(0), tmp_path / "blobs", 2500, keep_free=1 << 62)
    children = set(psutil.Process().children())
    with pytest.raises(OSError) as caught:
        build_view(tmp_path / "view", codebase, Placement(POLICY, codebase.blobs, UID))
    assert caught.value.errno == errno.ENOSPC
    assert set(psutil.Process().children()) <= children


@pytest.mark.parametrize("seed", range(10))
def test_a_blob_is_its_chunks_and_holes_in_order(tmp_path, seed):
    rng, blobs = random.Random(seed), Blobs(tmp_path, 1 << 30)
    sizes = [rng.choice([0, 1, 70_000, 1 << 20]) for _ in range(rng.randrange(20))]
    chunks = [size if size and seed % 2 and rng.random() < 0.3 else rng.randbytes(size) for size in sizes]
    blob, content = blobs.add(chunks, 0o644, 0), b"".join(map(bytes, chunks))
    assert (blob.size, (tmp_path / blob.name).read_bytes()) == (len(content), content)
    assert seed % 2 or blob.digest == hashlib.sha256(content).digest()


@pytest.mark.parametrize("keep_free", [0, 1 << 62], ids=["its source fails", "its disk fails first"])
def test_a_large_blob_that_fails_leaves_nothing(tmp_path, keep_free):
    def chunks():
        yield from [bytes(1 << 20)] * 3
        raise OSError(errno.EIO, "it broke off")

    with pytest.raises(OSError) as caught:
        Blobs(tmp_path, 1 << 30, keep_free).add(chunks(), 0o644, 0)
    assert (caught.value.errno, os.listdir(tmp_path)) == (errno.ENOSPC if keep_free else errno.EIO, [])


def test_a_batch_whose_thread_did_not_start_reaches_no_other_file(tmp_path, monkeypatch):
    blobs = Blobs(tmp_path, 1 << 30)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(threading.Thread, "start", Mock(side_effect=RuntimeError("can't start new thread")))
        blobs.add([b"a" * (2 << 20)], 0o644, 0)
    blob = blobs.add([b"b" * (1 << 20)], 0o644, 0)
    assert (tmp_path / blob.name).read_bytes() == b"b" * (1 << 20)


def test_a_maker_that_says_nothing_has_not_made_its_part(tmp_path, monkeypatch):
    codebase = random_codebase(random.Random(0), tmp_path / "blobs", 1000)
    monkeypatch.setattr(light_python, "command_for", lambda _: ["true"])
    with pytest.raises(ChildProcessError):
        build_view(tmp_path / "view", codebase, Placement(POLICY, codebase.blobs, UID))
