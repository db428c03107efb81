import os
import random
import shlex
import shutil
import subprocess
import threading
import urllib.request
from contextlib import suppress

import agentfense
import pytest

import agentfense_client as af
from tests.harness import Harness, output
from tests.network.conftest import refusal
from tests.review.conftest import FILES, files_inside, listed, tree_of, write_inside
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime


@pytest.mark.any_image
def test_nothing_crosses_in_either_direction(harness, isolated):
    client, codebase = isolated.client, isolated.codebase_id
    output(isolated, "echo mine > a.txt")
    isolated.write_file("sent", "1")
    client.upload_file(codebase, "src/b.py", b"theirs\n")
    output(harness.sandbox(on=isolated), "rm src/c.py; echo > new")
    for _ in range(2):
        assert output(isolated, "cat a.txt src/* sent; ls") == "mine\nb\nc\n1a.txt\nsent\nsrc\n"
        assert isolated.read_file("src/c.py") == "c\n" and "new" not in isolated.list_files()
        isolated.stop().start()
    isolated.destroy()
    theirs = FILES | {"src/b.py": "theirs\n", "new": "\n"}
    assert harness.files(codebase) == {path: text for path, text in theirs.items() if path != "src/c.py"}


def test_the_label_isolates_and_others_have_nothing_to_review(harness, sandbox):
    labelled = harness.sandbox(on=sandbox, labels={"agentfense.isolated": "True"})
    labelled.run("echo > new")
    assert "new" not in harness.files(sandbox.codebase_id)
    rest = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    url = f"http://{harness.server.rest}/v1/sandboxes/{labelled.id}"
    assert b"+++ b/new" in rest.open(f"{url}/diff?paths=new&paths=src").read()
    assert b"KIND_ADDED" in rest.open(f"{url}/commit", b"").read() and "new" in harness.files(
        sandbox.codebase_id
    )
    assert harness.error("ListChanges", sandbox_id=sandbox.id).code == "not_isolated"
    with pytest.raises(agentfense.InvalidConfigurationError, match="'yes'"):
        harness.sandbox(labels={"agentfense.isolated": "yes"})


def test_changes_and_the_diff_show_nothing_hidden(isolated):
    assert (isolated.changes(), isolated.diff()) == ([], "")
    output(
        isolated,
        "mv src lib; echo more >> lib/c.py; chmod +x a.txt; touch empty lib/b.py; echo x > gone; rm gone",
    )
    assert listed(isolated.changes()) == {
        "a.txt": "changed",
        "empty": "added",
        "lib/b.py": "src/b.py",
        "lib/c.py": "added",
        "src/c.py": "removed",
    }
    assert not any(word in isolated.diff() for word in (".env", "HIDDEN", "id.key"))
    assert "rename from src/b.py" in isolated.diff("src") and "a.txt" not in isolated.diff("src")
    assert isolated.diff([]) == isolated.diff(["src/.env"]) == ""


NAMES = ["a", "b", "sp ace", 'q"\\uote', "new\nline", "é", os.fsdecode(b"\xff"), "-dash", ".gitattributes"]
CONTENTS = [
    b"",
    b"x",
    b"one\ntwo\n",
    b"one\n2\nthree",
    b"dos\r\nlines\r\n",
    "é\n".encode(),
    b"latin \xe9\n",
    b"\0\1",
    b"* -diff\n",
    b"--- a/x\n" * 50,
]


def random_edits(rng, count):
    def path():
        return shlex.quote("./" + "/".join(rng.choices(NAMES, k=rng.choice([1, 1, 2]))))

    def content():
        return "".join(f"\\{byte:03o}" for byte in rng.choice(CONTENTS))

    steps = [
        lambda: f'p={path()}; rm -rf "$p"; mkdir -p "${{p%/*}}"; printf "{content()}" > "$p"',
        lambda: f'p={path()}; [ -L "$p" ] || printf "{content()}" >> "$p"',
        lambda: f"rm -rf {path()}",
        lambda: f"mv -T {path()} {path()}",
        lambda: f"chmod {rng.choice(['+x', 'u+rwx', 'u+x'])} {path()}",
        lambda: f'p={path()}; rm -rf "$p"; ln -s {shlex.quote("nowhere" + rng.choice(NAMES))} "$p"',
    ]
    return os.fsencode(
        "\n".join(rng.choices(steps, [4, 2, 1, 4, 1, 1])[0]() for _ in range(count)) + "\ntrue"
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 8))))
def test_random_edits_arrive_the_same_by_patch_apply_and_commit(harness, tmp_path, seed):
    rng, (wanted, patched, applied, committed) = random.Random(seed), (tmp_path / name for name in "wpac")
    wanted.mkdir()
    subprocess.run("bash", input=random_edits(rng, 30), cwd=wanted, capture_output=True, check=True)
    for copy in (patched, applied):
        shutil.copytree(wanted, copy, symlinks=True)
    sandbox = harness.own_sandbox(isolated=True, auto_start=False)
    sandbox.client.upload_folder(sandbox.codebase_id, wanted)
    original, edits = tree_of(wanted), random_edits(rng, 25)
    subprocess.run("bash", input=edits, cwd=wanted, capture_output=True, check=True)
    sandbox.start().run("bash", stdin=edits)

    git = subprocess.run(
        ["git", "apply", "--whitespace=nowarn"],
        input=sandbox.diff().encode(),
        cwd=patched,
        capture_output=True,
    )
    assert git.returncode == 0, git.stderr
    sandbox.apply(applied)
    undone = sandbox.fork()
    sandbox.commit()
    sandbox.client.download_folder(sandbox.codebase_id, committed)
    assert tree_of(patched) == tree_of(applied) == tree_of(committed) == tree_of(wanted) != original
    undone.discard()
    output(undone, "cp -a . /tmp/seen")
    undone.download("/tmp/seen", tmp_path / "undone")
    assert tree_of(tmp_path / "undone") == original and sandbox.changes() == undone.changes() == []


def test_an_overlapped_version_does_not_show_in_the_codebase(harness, isolated):
    writer = isolated.start_command("until [ -e /tmp/go ]; do sleep 0.01; done; echo later > a.txt")
    isolated.write_file("a.txt", "uncommitted")
    isolated.write_file("/tmp/go", "")
    assert writer.wait().success and isolated.read_file("a.txt") == "later\n"
    assert harness.kept(isolated.codebase_id) == []


def test_gits_own_files_are_listed_but_in_no_patch(isolated):
    output(isolated, "git init -q; truncate -s 300M .git/big; ln -s a.txt .gitmodules; echo more >> a.txt")
    assert ".git/HEAD" in listed(isolated.changes()) and isolated.diff().count("diff --git") == 1


def test_a_diff_that_is_too_large_is_refused(isolated):
    output(isolated, "truncate -s 300M big; echo > small")
    assert "paths=" in refusal(af.ResourceLimitExceededError, isolated.diff).hint and isolated.diff("small")


def test_parts_are_committed_and_discarded(harness, isolated):
    output(isolated, "echo 1 > a.txt; rm -r src; mkdir -p new/deep; echo 2 > new/deep/d; echo 3 > new/e")
    assert isolated.commit([]) == [] and harness.files(isolated.codebase_id) == FILES
    refusal(af.InvalidPathError, isolated.commit, ["a.txt", "typo"])
    assert listed(isolated.commit(["/workspace/new/deep", "src/b.py"])) == {
        "new/deep/d": "added",
        "src/b.py": "removed",
    }
    assert listed(isolated.discard("src")) == {"src/c.py": "removed"}
    assert files_inside(isolated) == {"a.txt": "1", "src/c.py": "c", "new/deep/d": "2", "new/e": "3"}
    output(isolated, "echo again > new/deep/d; rm -r src")
    assert listed(isolated.commit()) == {
        "a.txt": "changed",
        "new/deep/d": "changed",
        "new/e": "added",
        "src/c.py": "removed",
    }
    hidden = {"src/.env": "HIDDEN\n", "id.key": "HIDDEN\n"}
    assert harness.files(isolated.codebase_id) == hidden | {
        "a.txt": "1\n",
        "new/deep/d": "again\n",
        "new/e": "3\n",
    }


def test_a_conflict_is_named_and_changes_nothing(harness, isolated):
    output(isolated, "echo mine | tee a.txt both same fine; rm src/b.py; mkdir d; echo > d/x")
    output(harness.sandbox(on=isolated), "echo theirs | tee a.txt both src/b.py src/c.py d; echo mine > same")
    before, changes = harness.files(isolated.codebase_id), isolated.changes()
    assert refusal(af.ConflictError, isolated.commit).paths == ("a.txt", "both", "d", "d/x", "src/b.py")
    assert (harness.files(isolated.codebase_id), isolated.changes()) == (before, changes)
    isolated.commit(["fine", "same"])
    assert harness.files(isolated.codebase_id) == before | {"fine": "mine\n"}


def test_a_grant_works_on_the_sandboxs_own_files(harness):
    rules = [
        {"pattern": "/a.txt", "permission": "read", "ask": "write"},
        {"pattern": "/id.key", "permission": "none", "priority": 200, "ask": "write"},
    ]
    sandbox = harness.own_sandbox(FILES, permissions=rules, isolated=True)
    output(sandbox, "echo mine > new; echo private > /tmp/t")
    fork = sandbox.fork()
    fork.run("cat new /tmp/t > a.txt", grant=fork.grant("cat new /tmp/t > a.txt", write="a.txt"))
    assert "+mine\n+private\n" in fork.diff("a.txt") and harness.files(sandbox.codebase_id) == FILES
    refusal(af.GrantDeniedError, fork.grant, "true", write="id.key")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 3))))
def test_against_plain_dictionaries(own_server, seed):
    server, rng = own_server(), random.Random(seed)
    paths = [f"{folder}{name}" for folder in ("", "d/", "d/e/") for name in "xy"]
    codebase_id, codebase = Harness(server).codebase().id, {}
    heads, bases, snapshots = {}, {}, {}

    def connect(identifier):
        return af.Sandbox.connect(identifier, server.endpoint).start()

    def start():
        options = {"runtime": "docker", "image": server.image} if server.image else {}
        made = af.Sandbox.from_codebase(
            codebase_id, "development", endpoint=server.endpoint, isolated=True, **options
        )
        heads[made.id], bases[made.id], snapshots[made.id] = dict(codebase), dict(codebase), {}

    for step in range(90):
        if not heads or rng.random() < 0.04:
            start()
        name, path, word = rng.choice(list(heads)), rng.choice(paths), f"v{step}"
        sandbox, head, base = connect(name), heads[name], bases[name]
        changed = [each for each in paths if head.get(each) != base.get(each)]
        chosen = rng.sample(changed, rng.randint(0, len(changed)))
        action = rng.choices(
            [
                "write",
                "remove",
                "upload",
                "commit",
                "discard",
                "snapshot",
                "restore",
                "fork",
                "destroy",
                "stop",
                "crash",
            ],
            [8, 3, 3, 3, 1, 3, 2, 3, 1, 1, 0.3],
        )[0]
        if action == "write":
            rng.choice([write_inside, af.Sandbox.write_file])(sandbox, path, word)
            head[path] = word
        elif action == "remove":
            output(sandbox, "rm -rf d/e" if path.startswith("d/e") else f"rm -f {path}")
            for each in ("d/e/x", "d/e/y") if path.startswith("d/e") else [path]:
                head.pop(each, None)
        elif action == "upload":
            sandbox.client.upload_file(codebase_id, path, word.encode())
            codebase[path] = word
        elif action == "commit" and (
            conflicts := [
                each for each in chosen if codebase.get(each) not in (base.get(each), head.get(each))
            ]
        ):
            assert refusal(af.ConflictError, sandbox.commit, chosen).paths == tuple(sorted(conflicts))
        elif action in ("commit", "discard"):
            getattr(sandbox, action)(chosen)
            source, targets = (head, (base, codebase)) if action == "commit" else (base, [head])
            for target in targets:
                for each in chosen:
                    target.pop(each, None) if each not in source else target.update({each: source[each]})
        elif action == "snapshot":
            snapshots[name][sandbox.snapshot()] = dict(head), dict(base)
        elif action == "restore" and snapshots[name]:
            sandbox.restore(chosen := rng.choice(list(snapshots[name])))
            heads[name] = dict(snapshots[name][chosen][0])
        elif action == "fork":
            origin = rng.choice([None, *snapshots[name]])
            name = sandbox.fork(origin).id
            heads[name], bases[name] = map(dict, snapshots[sandbox.id].get(origin, (head, base)))
            snapshots[name] = {}
        elif action == "destroy":
            sandbox.destroy()
            del heads[name]
            continue
        elif action == "stop":
            sandbox.stop()
        elif action == "crash":
            server.kill()
            server.start()
        if rng.random() < 0.6:
            sandbox, head, base = connect(name), heads[name], bases[name]
            assert (files_inside(sandbox) if head else {}) == head, (step, action)
            assert set(listed(sandbox.changes())) == {
                each for each in paths if head.get(each) != base.get(each)
            }
    harness = Harness(server)
    assert harness.files(codebase_id) == codebase
    for name, head in heads.items():
        assert {path: connect(name).read_file(path) for path in head} == head
        connect(name).destroy()
    wait_until(lambda: len(os.listdir(server.data / "codebases" / codebase_id)) == len(codebase))
    wait_until(lambda: not os.listdir(server.data / "snapshots"))


@pytest.mark.bubblewrap_only
def test_a_crash_leaves_all_of_a_commit_or_none(own_server):
    server, rng = own_server(), random.Random(1)
    made = Harness(server).own_sandbox(isolated=True)
    for _ in range(4):
        sandbox = af.Sandbox.connect(made.id, server.endpoint, retry=af.RetryPolicy(attempts=1)).start()
        (killer := threading.Timer(rng.uniform(0.1, 0.5), server.kill)).start()
        with suppress(af.ConnectionError):
            while True:
                sandbox.run(f"for n in $(seq 100); do echo {rng.random()} > $n; done")
                sandbox.commit()
        killer.join()
        server.start()
        stored, sandbox = (
            Harness(server).files(made.codebase_id),
            af.Sandbox.connect(made.id, server.endpoint),
        )
        assert (len(stored), len(set(stored.values()))) in ((0, 0), (100, 1))
        differing = {path for path in sandbox.list_files() if sandbox.read_file(path) != stored.get(path)}
        assert set(listed(sandbox.changes())) == differing
