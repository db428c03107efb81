import os
import random
import subprocess

import grpc
import pytest

import agentfense_client as af
from agentfense_client.tree_receiver import TreeReceiver
from agentfense_proto.codebase_pb2 import TreeChunk, TreeEntry
from tests.client.conftest import write_tree
from tests.harness import error_of

DESCRIBE = "find . -mindepth 1 \\( -type d -printf '%P %m/\\n' -o -printf '%P %m %y %s %T@ %l\\n' \\) | LC_ALL=C sort"


def described(folder):
    return subprocess.run(DESCRIBE, shell=True, cwd=folder, capture_output=True, check=True).stdout


def test_a_tree_goes_there_and_back_whole(from_local, project, tmp_path):
    write_tree(
        project,
        {"big": os.urandom(1 << 20) * 51 + b"x", "none": "", os.fsdecode(b"caf\xe9"): "1", "run": "plain"},
    )
    (project / "empty/inner").mkdir(parents=True)
    (project / "link").symlink_to("docs/a.md")
    (project / "run").chmod(0o750)
    os.utime(project / "run", ns=(0, 1_500_000_000_123_456_789))
    sandbox = from_local("full-access")
    assert sandbox.run(DESCRIBE).stdout_bytes == described(project)
    assert (sandbox.codebase.file_count, sandbox.codebase.name) == (9, "project")
    sandbox.client.download_folder(sandbox.codebase_id, tmp_path / "back")
    subprocess.run(["diff", "-r", "--no-dereference", project, tmp_path / "back"], check=True)
    without_link = [
        [line for line in described(each).splitlines() if b"link" not in line]
        for each in (project, tmp_path / "back")
    ]
    assert without_link[0] == without_link[1]


def test_a_second_upload_sends_only_what_changed(client, harness, project):
    codebase = client.create_codebase("n", "o")
    assert client.upload_folder(codebase.id, project).files == 4
    assert client.upload_folder(codebase.id, project) == af.Transfer(unchanged=4)
    status = (project / "app.py").stat()
    (project / "app.py").write_text("print('ho')\n")
    os.utime(project / "app.py", ns=(status.st_atime_ns, status.st_mtime_ns))
    (project / "id.key").chmod(0o600)
    (project / "docs/a.md").unlink()
    assert client.upload_folder(codebase.id, project) == af.Transfer(files=1, bytes=12, unchanged=2)
    assert {file.path: file.mode for file in client.list_files(codebase.id)}["id.key"] == 0o600
    assert harness.files(codebase.id)["docs/a.md"] == "doc"


def test_delete_spares_what_is_ignored(client, harness, project):
    write_tree(project, {"docs/.gitignore": "*.html"})
    stored = {
        "old/a": "",
        "docs/gone.md": "",
        "docs/built.html": "",
        "node_modules/x/y": "",
        "app.py/was-a-folder": "",
    }
    codebase = harness.codebase({f"sub/{path}": text for path, text in stored.items()} | {"outside": ""})
    with pytest.raises(af.UploadError, match="delete=True"):
        client.upload_folder(codebase.id, project, "sub")
    assert len(harness.files(codebase.id)) == 6
    client.upload_folder(codebase.id, project, "/sub/", delete=True)
    kept = {
        "app.py",
        "docs/a.md",
        "docs/.gitignore",
        "secrets/token",
        "id.key",
        "docs/built.html",
        "node_modules/x/y",
    }
    assert set(harness.files(codebase.id)) == {"outside", *(f"sub/{path}" for path in kept)}


def test_a_running_sandbox_sees_an_uploaded_tree(from_local, project):
    sandbox = from_local()
    write_tree(project, {"new/file": "1"})
    sandbox.client.upload_folder(sandbox.codebase_id, project)
    assert sandbox.run("cat new/file").stdout == "1"


def test_nothing_is_left_out_in_silence(classes, own_server, project):
    os.mkfifo(project / "pipe")
    with classes[1](own_server({"storage": {"max_file_size": 100}}).endpoint) as client:
        codebase = client.create_codebase("n", "o")
        assert list(client.upload_folder(codebase.id, project).skipped) == ["pipe"]
        write_tree(project, {"app.py": "changed", "docs/large": bytes(101)})
        with pytest.raises(af.UploadLimitError) as caught:
            client.upload_folder(codebase.id, project)
        assert caught.value.file_path == "docs/large"
        assert client.download_file(codebase.id, "app.py") == b"print('hi')\n"


def test_a_file_that_cannot_be_read_fails_the_upload(client, harness, project):
    write_tree(project, {"docs/z/a": "1"})
    codebase = harness.codebase()

    def pull_the_rug(_):
        (project / "docs").exists() and (project / "docs").rename(project.parent / "moved")

    with pytest.raises(af.UploadError, match="Cannot read it"):
        client.upload_folder(codebase.id, project, progress=pull_the_rug)
    assert harness.files(codebase.id) == {}


@pytest.mark.parametrize(
    "entries",
    [
        [{"path": b"../x"}],
        [{"path": b"a"}, {"path": b"a"}],
        [{"path": b"a", "size": 5, "data": b"1"}, {"path": b"b"}],
        [{"path": b"l", "kind": "KIND_SYMLINK", "data": b"/etc"}, {"path": b"l/passwd"}],
        [{"path": b"l", "kind": "KIND_SYMLINK", "data": b"a\0b"}],
        [{"path": b"a", "sha256": bytes(32)}],
        None,
    ],
)
def test_a_bad_tree_changes_nothing(harness, entries):
    codebase = harness.codebase({"f": "old"})
    good = {"path": b"f", "size": 3, "data": b"new"}
    chunk = TreeChunk(codebase_id=codebase.id, entries=[good, *(entries or [])], is_last=entries is not None)
    with pytest.raises(grpc.RpcError) as caught:
        harness.method("UploadTree")(iter([chunk]))
    assert isinstance(error_of(caught.value), af.UploadError)
    assert harness.files(codebase.id) == {"f": "old"}
    assert len(list((harness.server.data / "codebases" / codebase.id).iterdir())) == 1


def uploaded(folder, **options):
    return {path for path, _ in af.walk_directory(str(folder), **options)}


@pytest.mark.parametrize("seed", range(25))
def test_ignore_files_are_read_as_git_reads_them(tmp_path, seed):
    rng = random.Random(seed)
    folders, names = ["a", "b", "c d"], ["x.py", "y.log", "a.txt", "#z", "!w"]
    parts = [
        *folders,
        *names[:3],
        "*",
        "**",
        "*.py",
        "*.lo?",
        "[ab]",
        "[!a]",
        "\\#z",
        "\\!w",
        "#z",
        "[z-a]",
        "[[:lower:]]",
    ]
    files = {"/".join([*rng.choices(folders, k=rng.randint(0, 3)), rng.choice(names)]): "" for _ in range(50)}
    for folder in ["", *rng.sample(["a/", "b/", "a/b/", "c d/a/"], 2)]:
        lines = [
            rng.choice(["", "", "!"])
            + rng.choice(["", "", "/"])
            + "/".join(rng.choices(parts, k=rng.randint(1, 3)))
            + rng.choice(["", "", "/", "  "])
            for _ in range(rng.randint(2, 8))
        ]
        files[f"{folder}.gitignore"] = rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines)
    write_tree(tmp_path, files)
    listing = "git init -q && git ls-files -z --others --exclude-per-directory=.gitignore"
    by_git = subprocess.run(
        listing, shell=True, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert uploaded(tmp_path) == set(by_git.split("\0")[:-1]), {
        path: text for path, text in files.items() if text
    }


def test_which_list_has_the_last_word(tmp_path):
    write_tree(tmp_path, {".git/HEAD": "", ".env": "", "a.log": "", "b.log": "", "c": "", "venv/x": ""})
    write_tree(tmp_path, {".gitignore": "*.log\n!.env\n!*/", ".sandboxignore": "!a.log\n!.git\n.*ignore"})
    assert uploaded(tmp_path) == {".git/HEAD", "a.log", "c"}
    assert uploaded(tmp_path, ignore_patterns=["c", "!venv"]) == {".git/HEAD", "a.log", "venv/x"}
    assert uploaded(tmp_path, ignore_patterns="*.log") == {".git/HEAD", "c"}


def test_links_that_a_sandbox_made_cannot_lead_a_download_outside(from_local, tmp_path):
    sandbox = from_local()
    links = {
        "abs": "/etc/passwd",
        "up": "../victim",
        "here": ".",
        "chain": "here/../victim",
        "inside": "file",
    }
    sandbox.run(
        "mkdir out; cd out; echo 1 > file; " + "; ".join(f"ln -s {to} {link}" for link, to in links.items())
    )
    write_tree(tmp_path, {"got/chain": "mine"})
    transfer = sandbox.download("out", tmp_path / "got")
    assert (tmp_path / "got/chain").read_text() == "mine"
    assert set(transfer.skipped) == {"abs", "up", "chain"}
    assert sorted(os.listdir(tmp_path / "got")) == ["chain", "file", "here", "inside"]


def test_a_download_does_not_write_through_links_in_its_destination(client, harness, tmp_path):
    write_tree(tmp_path, {"victim/f": "safe"})
    (tmp_path / "got").mkdir()
    (tmp_path / "got/f").symlink_to("../victim/f")
    (tmp_path / "got/d").symlink_to("../victim")
    client.download_folder(harness.codebase({"f": "new"}).id, tmp_path / "got")
    with pytest.raises(af.DownloadError):
        client.download_folder(harness.codebase({"d/f": "new"}).id, tmp_path / "got")
    assert [(tmp_path / path).read_text() for path in ("victim/f", "got/f")] == ["safe", "new"]


@pytest.mark.parametrize("path", ["../x", "a/../../x", "{tmp}/x", "/x", "a//x", "..", "l/x"])
@pytest.mark.parametrize("kind", ["KIND_FILE", "KIND_FOLDER", "KIND_SYMLINK"])
def test_no_name_from_a_server_lands_outside(tmp_path, path, kind):
    link = TreeEntry(kind="KIND_SYMLINK", path=b"l", data=b"..")
    entry = TreeEntry(kind=kind, path=path.format(tmp=tmp_path).encode(), data=b"y")
    try:
        TreeReceiver(tmp_path / "got", "", None).add([link, entry], is_last=True)
    except af.DownloadError:
        assert path != "l/x"
    else:
        assert path == "l/x"
    assert set(os.listdir(tmp_path)) <= {"got"}


def test_one_file_never_replaces_a_device_and_honours_a_trailing_slash(client, harness, tmp_path):
    codebase = harness.codebase({"d/f": "1"})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(af.DownloadError):
        client.download_folder(codebase.id, tmp_path / "pipe", "d/f")
    client.download_folder(codebase.id, f"{tmp_path}/new/", "d/f")
    assert (tmp_path / "pipe").is_fifo() and (tmp_path / "new/f").read_text() == "1"
