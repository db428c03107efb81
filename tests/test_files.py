import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import agentfense
import grpc
import pytest

from agentfense_proto.codebase_pb2 import UploadChunk
from tests.harness import error_of, output
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime


@pytest.mark.any_image
def test_writes_and_uploads_meet(sandbox):
    output(sandbox, "mkdir -p a/b && echo one > a/b/c && ln -s b/c a/link && mkdir empty")
    assert sandbox.read_file("a/b/c") == "one\n"
    sandbox.write_file("/workspace/a/b/c", "two")
    assert output(sandbox, "cat a/link") == "two"
    assert sandbox.list_files("a") == ["a/b", "a/link"]
    assert "empty" in sandbox.list_files()


def test_the_owner_reads_and_writes_hidden_files(sandbox):
    sandbox.write_file(".env", "TOKEN=2")
    assert sandbox.read_file(".env") == "TOKEN=2"
    assert output(sandbox, "ls -A") == "src\n"


def test_a_file_that_was_published_and_then_removed_is_gone(sandbox):
    output(sandbox, "echo 1 > new")
    assert sandbox.read_file("new") == "1\n"
    output(sandbox, "rm new")
    assert "new" not in sandbox.list_files()


def test_totals_follow_every_change(harness):
    sandbox = harness.sandbox({"a": "123", "d/b": "45"})
    output(sandbox, "rm a; echo -n 1234567 > d/b; echo > c")
    codebase = harness.client.get_codebase(sandbox.codebase_id)
    assert (codebase.file_count, codebase.size) == (2, 8)


def test_modes_and_times_travel_between_sandboxes(harness):
    first = harness.sandbox()
    output(first, "mkdir -m 750 d; touch -d 2020-01-02 f; touch -d 2400-01-01 far; chmod 4750 f; mkfifo pipe")
    second = harness.sandbox(on=first)
    assert output(second, "stat -c '%n %a' d f; date -r f +%F; ls") == "d 750\nf 750\n2020-01-02\nd\nf\nfar\n"


@pytest.mark.parametrize(
    "name", ["a b", "ünï/çødé ☃", "-rf", "a\nb", "a\\b", "$(x) 'q' \"d\"", "..a/b..", "n" * 255, "a:b,c"]
)
@pytest.mark.any_image
def test_any_legal_name_works(harness, name):
    sandbox = harness.sandbox({name: "1"})
    assert output(sandbox, 'cat "./$F"; echo -n 2 > "./$F"', env={"F": name}) == "1"
    assert sandbox.read_file(name) == "2"


def test_the_deepest_legal_path_works(harness):
    path = "d/" * 2040 + "f"
    sandbox = harness.sandbox({path: "1"})
    assert output(sandbox, f"cat {path}; echo -n 2 > {path}") == "1"
    assert sandbox.read_file(path) == "2"


def test_a_tree_too_deep_to_store_is_reported_once(harness):
    sandbox = harness.sandbox()
    output(
        sandbox,
        "python3 -c \"import os\nfor _ in range(30): os.mkdir('n' * 200); os.chdir('n' * 200)\"; touch ok",
    )
    for _ in range(2):
        assert "ok" in sandbox.list_files()
        output(sandbox, "true")
    assert len(harness.kept(sandbox.codebase_id)) == 1


def test_a_name_that_is_not_utf8_is_stored_and_listed(harness):
    sandbox = harness.sandbox()
    output(sandbox, r"echo 1 > $'caf\xe9'")
    assert sandbox.list_files() == [r"caf\xe9"]
    assert output(harness.sandbox(on=sandbox), r"cat $'caf\xe9'") == "1\n"


@pytest.mark.parametrize("path", ["../x", "a/../../x", "/../x", "", ".", "a\0b", "n" * 256, "d", "f/x"])
def test_a_bad_upload_path_is_refused(harness, path):
    codebase = harness.codebase({"d/a": "1", "f": "2"})
    with pytest.raises(agentfense.InvalidConfigurationError, match="Cannot use the path"):
        harness.client.upload_file(codebase.id, path, b"x")
    assert harness.files(codebase.id) == {"d/a": "1", "f": "2"}


@pytest.mark.parametrize("method, field", [("DownloadFile", "file_path"), ("ListFiles", "path")])
def test_reads_stay_in_the_codebase(harness, method, field):
    codebase = harness.codebase()
    assert (
        harness.error(method, codebase_id=codebase.id, **{field: "../../agentfense.db"}).code
        == "invalid_path"
    )
    missing = harness.error(method, codebase_id=codebase.id, **{field: "/etc/passwd"})
    assert (missing.code, missing.file_path, missing.codebase_id) == (
        "file_not_found",
        "etc/passwd",
        codebase.id,
    )


def test_a_large_file_goes_both_ways(harness):
    content = hashlib.shake_128(b"seed").digest(9_000_001)
    sandbox = harness.sandbox()
    result = harness.client.upload_file(sandbox.codebase_id, "big", content)
    assert (result.size, result.checksum) == (len(content), hashlib.sha256(content).hexdigest())
    output(sandbox, "cat big big > twice")
    assert sandbox.read_file_bytes("twice") == content * 2


def test_a_sparse_file_stays_sparse(harness):
    first = harness.sandbox()
    output(first, "truncate -s 200M holes; echo end >> holes; truncate -s 1T vast; truncate -s 8G e{1..50}")
    size, blocks, end = output(harness.sandbox(on=first), "stat -c '%s %b' holes; tail -c 4 holes").split()
    assert (int(size), end) == (200 * 2**20 + 4, "end")
    assert int(blocks) < 10_000
    assert harness.kept(first.codebase_id) == [("vast", None)]


def metadata(codebase, size, **more):
    return UploadChunk(metadata={"codebase_id": codebase.id, "file_path": "f", "total_size": size, **more})


@pytest.mark.parametrize("fault", ["short", "long", "no metadata", "two files", "empty"])
def test_a_faulty_upload_changes_nothing(harness, fault):
    codebase = harness.codebase({"f": "old"})
    data = UploadChunk(data=b"12345")
    chunks = {
        "short": [metadata(codebase, 9), data],
        "long": [metadata(codebase, 3), data],
        "no metadata": [data],
        "two files": [metadata(codebase, 5), data, metadata(codebase, 5), data],
        "empty": [],
    }[fault]
    with pytest.raises(grpc.RpcError) as caught:
        harness.method("UploadFiles")(iter(chunks))
    assert error_of(caught.value).code == "upload_failed"
    assert harness.files(codebase.id) == {"f": "old"}
    assert len(list((harness.server.data / "codebases" / codebase.id).iterdir())) == 1


def test_a_broken_upload_changes_nothing(harness):
    codebase = harness.codebase({"f": "old"})
    blobs, done = harness.server.data / "codebases" / codebase.id, threading.Event()

    def stalling():
        yield from (metadata(codebase, 10), UploadChunk(data=b"12345"))
        done.wait()

    upload = harness.method("UploadFiles").future(stalling())
    wait_until(lambda: len(list(blobs.iterdir())) == 2)
    assert harness.files(codebase.id) == {"f": "old"}
    upload.cancel()
    done.set()
    wait_until(lambda: len(list(blobs.iterdir())) == 1)
    assert harness.files(codebase.id) == {"f": "old"}


def test_an_upload_past_the_limit_is_refused_before_its_data(harness):
    with pytest.raises(grpc.RpcError) as caught:
        harness.method("UploadFiles")(iter([metadata(harness.codebase(), 2**50)]))
    assert error_of(caught.value).resource_type == "file_size"


def test_the_mode_of_an_upload(harness):
    with open("/bin/true", "rb") as program:
        sandbox = harness.sandbox({"elf": program.read(), "text": "echo no"})
    harness.client.upload_file(sandbox.codebase_id, "script", b"#!/bin/sh\necho yes", chunk_size=1)
    harness.method("UploadFiles")(iter([metadata(sandbox.codebase, 2, mode=0o4600), UploadChunk(data=b"#!")]))
    assert output(sandbox, "./elf && ./script && stat -c %a text f") == "yes\n644\n600\n"


def test_an_older_write_never_replaces_a_newer_one(harness):
    first = harness.sandbox({"f": "0"})
    second = harness.sandbox(on=first)
    output(first, "echo -n 1 > f; sleep 100 &")
    first.write_file("f", "2")
    output(second, "test $(cat f) = 2 && echo -n 3 > f")
    second.destroy()
    first.stop()
    assert first.read_file("f") == "3"
    assert harness.kept(first.codebase_id) == []


def overlapping(harness, pool, sandbox, command):
    """Starts a command that does its work only once `finish` is called."""
    running = pool.submit(output, sandbox, f"mkfifo /tmp/go; read < /tmp/go; {command}")
    output(sandbox, "until [ -p /tmp/go ]; do sleep 0.01; done")
    (pipe,) = (harness.server.data / "sandboxes" / sandbox.id / "tmp").iterdir()

    def finish():
        pipe.write_text("\n")  # From outside, since another command would make the sandbox catch up.
        running.result()

    return finish


@pytest.mark.cgroup_v2
def test_where_commands_overlap_the_later_wins_and_the_other_is_kept(harness):
    first = harness.sandbox({"f": "0", "g": "0"})
    second = harness.sandbox(on=first)
    with ThreadPoolExecutor() as pool:
        finish = overlapping(harness, pool, first, "echo -n late > f; : >> g; ln g h")
        output(second, "echo -n early > f; echo -n new > g")
        finish()
    assert output(second, "cat f g") == "latenew"
    assert output(first, "cat f g") == "latenew"
    assert harness.kept(first.codebase_id) == [("f", b"early")]


def test_removing_a_folder_spares_files_that_the_sandbox_never_had(harness):
    sandbox = harness.sandbox({"d/old": "1"})
    with ThreadPoolExecutor() as pool:
        finish = overlapping(harness, pool, sandbox, "rm -r d")
        sandbox.write_file("d/new", "2")
        finish()
    assert output(sandbox, "ls d") == "new\n"
    assert harness.files(sandbox.codebase_id) == {"d/new": "2"}


@pytest.mark.cgroup_v2
def test_a_write_through_mmap_is_published(harness):
    sandbox = harness.sandbox({"f": "0"})
    script = """
import mmap, os, time
with open("f", "r+b") as file:
    memory = mmap.mmap(file.fileno(), 1)
for digit in b"12":
    memory[0] = digit
    time.sleep(0.05)
    os.mkdir(f"/tmp/wrote{chr(digit)}")
    while not os.path.exists("/tmp/next"):
        time.sleep(0.01)
"""
    sandbox.write_file("writer.py", script)
    output(sandbox, "python3 writer.py & until [ -e /tmp/wrote1 ]; do sleep 0.01; done")
    assert sandbox.read_file("f") == "1"
    output(sandbox, "touch /tmp/next; until [ -e /tmp/wrote2 ]; do sleep 0.01; done")
    assert sandbox.read_file("f") == "2"


def test_a_folder_is_the_sandboxs_again_once_its_protected_file_is_gone(harness):
    owner = harness.sandbox({"d/a.lock": "1", "d/b": "2"})
    limited = harness.sandbox(rules=[("**/*.lock", "read")], on=owner)
    output(owner, "rm d/a.lock")
    output(limited, "mv d e")
    assert harness.files(owner.codebase_id) == {"e/b": "2"}


def test_a_codebase_in_use_is_not_deleted(harness):
    sandbox = harness.sandbox({"a": "1"}).stop()
    with pytest.raises(agentfense.SandboxError, match=f"in use by {sandbox.id}"):
        harness.client.delete_codebase(sandbox.codebase_id)
    assert sandbox.read_file("a") == "1"
    sandbox.destroy(delete_codebase=True)
    assert harness.error("GetCodebase", codebase_id=sandbox.codebase_id).code == "codebase_not_found"
    wait_until(
        lambda: (
            not any(list((harness.server.data / name).iterdir()) for name in ("codebases", "views", "trash"))
        )
    )


@pytest.mark.parametrize("then", ["true", None])
def test_a_finished_write_does_not_replace_a_later_one_by_a_background_job(harness, then):
    first = harness.sandbox()
    second = harness.sandbox(on=first)
    output(first, "mkfifo /tmp/go; (read < /tmp/go; echo -n newer > f; touch /tmp/done; sleep 600) &")
    output(second, "echo -n older > f")
    private = harness.server.data / "sandboxes" / first.id / "tmp"
    (private / "go").write_text("\n")
    wait_until((private / "done").exists)
    if then:
        output(second, then)
    assert first.read_file("f") == "newer"


def test_an_upload_replaces_a_fifo_that_is_in_its_way(sandbox):
    output(sandbox, "mkfifo p q")
    sandbox.write_file("p/x", "1")
    sandbox.write_file("q", "2")
    assert output(sandbox, "cat p/x q") == "12"
