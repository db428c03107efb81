"""Path rules as commands meet them. Those that run without the gate too test the security boundary."""

import json
import random
from pathlib import Path

import agentfense
import pytest

from agentfense_policies.rules import Level
from tests.harness import RESULTS_ONLY, Harness, output, sdk_rule
from tests.policy_examples import CASES, policy, random_path, random_rules

pytestmark = pytest.mark.every_runtime

PROBE = """
import json, os, sys

def can(action):
    try:
        action()
        return True
    except PermissionError:
        return False

def level(path):
    if not os.path.lexists(path):
        return "none"
    if os.path.isdir(path):
        return "write" if os.stat(path).st_uid == os.getuid() else "listed"
    assert os.stat(path).st_size == len(path.encode()), path
    if not can(lambda: open(path).close()):
        return "view"
    assert open(path).read() == path
    attempts = {
        can(lambda: open(path, "a").close()),
        can(lambda: os.chmod(path, 0o644)),
        can(lambda: os.unlink(path)),
    }
    assert len(attempts) == 1, path
    return "write" if attempts == {True} else "read"

print(json.dumps({path: level(path) for path in json.load(sys.stdin)}))
"""


def levels_inside(sandbox, paths):
    sandbox.exec("cat > /tmp/probe.py", stdin=PROBE)
    result = sandbox.exec("python3 -S /tmp/probe.py", stdin=json.dumps(list(paths)))
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_worked_case(with_and_without_gate, case):
    paths = case["expect"]
    files = {path: path for path in paths if not any(other.startswith(f"{path}/") for other in paths)}
    sandbox = with_and_without_gate.sandbox(files, case.get("preset"), case["rules"])
    expected = dict(paths)
    if expected.get("docs") == "write":  # It holds protected files, so it is root's.
        expected["docs"] = "listed"
    assert levels_inside(sandbox, paths) == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_sandbox_agrees_with_the_matcher(with_and_without_gate, seed):
    """Half of the files are in the view, and the other half arrive by catch-up."""
    rng = random.Random(seed)
    rules, paths = random_rules(rng), sorted({random_path(rng) for _ in range(40)})
    rng.shuffle(paths)
    sandbox = with_and_without_gate.sandbox({path: path for path in paths[::2]}, None, rules)
    for path in paths[1::2]:
        sandbox.write_file(path, path)
    decided = policy(rules)
    visible = {path for path in paths if decided.level(path) is not Level.NONE}
    assert set(output(sandbox, "find . -type f -printf '%P\\n'").splitlines()) == visible
    assert levels_inside(sandbox, paths) == {path: decided.level(path).name.lower() for path in paths}, rules
    survivors = {path: path for path in paths if decided.level(path) is not Level.WRITE}
    assert with_and_without_gate.files(sandbox.codebase_id) == survivors


@pytest.mark.parametrize("seed", range(8))
def test_new_names_reach_the_codebase_only_where_the_matcher_allows(with_and_without_gate, seed):
    rng = random.Random(seed)
    rules, paths = random_rules(rng), sorted({random_path(rng) for _ in range(40)})
    sandbox = with_and_without_gate.sandbox({}, None, rules, labels=RESULTS_ONLY)
    sandbox.exec(
        'while read -r p; do mkdir -p "$(dirname "$p")"; echo -n x > "$p"; done',
        stdin="\n".join(paths) + "\n",
    )
    decided, published = policy(rules), set(with_and_without_gate.files(sandbox.codebase_id))
    writable = {path for path in paths if decided.level(path) is Level.WRITE}
    assert published <= writable
    folders = {path: [str(folder) for folder in Path(path).parents[:-1]] for path in writable}
    assert published >= {
        path for path in writable if all(decided.level(f) is Level.WRITE for f in folders[path])
    }


def test_no_rules_give_an_empty_workspace(harness):
    assert output(harness.sandbox({"a": "1"}, None), "ls -A") == ""


@pytest.mark.parametrize("name", [".env", ".env.absent", "secrets/token", "secrets", "a/secrets/absent"])
def test_a_hidden_name_answers_the_same_whether_or_not_it_exists(harness, name):
    sandbox = harness.sandbox(
        {".env": "1", "secrets/token": "2", "a/x": "3"}, "development", labels=RESULTS_ONLY
    )
    for command in ("cat", "stat", "rm", "chmod 644", "rmdir"):
        assert "No such file or directory" in sandbox.run(f"{command} {name}").stderr
    for command in ("echo >", "mkdir", "ln -s x", "mkfifo", "mv a/x", "ln a/x"):
        assert "Permission denied" in sandbox.run(f"{command} {name}").stderr


@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_rules_hold_for_new_names(harness):
    sandbox = harness.sandbox({}, None, [("**/*.md", "write")])
    output(sandbox, "echo hi > notes.md")
    with pytest.raises(agentfense.PermissionDeniedError, match=r"notes\.py"):
        sandbox.run("echo hi > notes.py")
    assert harness.files(sandbox.codebase_id) == {"notes.md": "hi\n"}


@pytest.mark.cgroup_v2
def test_a_view_file_has_its_true_size_and_time(harness):
    sandbox = harness.sandbox({"a.txt": "12345"}, "view-only")
    (listed,) = harness.client.list_files(sandbox.codebase_id)
    assert output(sandbox, "stat -c '%s %Y %b' a.txt") == f"5 {int(listed.modified_at.timestamp())} 0\n"
    with pytest.raises(agentfense.PermissionDeniedError, match=r"cannot read /workspace/a\.txt"):
        sandbox.run("cat a.txt")


def test_a_view_sets_modes_itself(with_and_without_gate):
    writer = with_and_without_gate.sandbox()
    output(
        writer,
        "echo a > private; echo b > open; echo 'echo ran' > run; chmod 600 private; chmod 666 open; chmod 700 run",
    )
    reader = with_and_without_gate.sandbox(preset="read-only", on=writer, labels=RESULTS_ONLY)
    assert output(reader, "cat private; ./run") == "a\nran\n"
    assert reader.run("echo x > open").exit_code == 1


PROTECTED = {"keep/app.py": "code", "keep/plan.txt": "plan", "keep/id.key": "SECRET", "mine.md": "mine"}
PROTECTING = [("**/*.py", "read"), ("**/*.txt", "view"), ("**/*.key", "none")]


@pytest.mark.parametrize("arrives_later", [False, True])
@pytest.mark.parametrize(
    "attempt",
    [
        "echo x > keep/app.py; echo x >> keep/plan.txt; truncate -s 0 keep/app.py",
        "rm -f keep/app.py keep/plan.txt; rm -rf keep",
        "mv keep/app.py stolen; mv keep/plan.txt stolen2; cat stolen2",
        "mv mine.md keep/app.py; echo -n mine > mine.md",
        "mv keep moved; mkdir -p keep; echo x > keep/app.py",
        "chmod 777 keep keep/*; cat keep/plan.txt; echo x > keep/app.py",
        "ln keep/app.py hard; echo x > hard; ln keep/plan.txt hard2; cat hard2; ln keep/id.key hard3; cat hard3",
        "ln -s keep/id.key soft; cat soft; echo x > soft; ln -s keep/app.py soft2; echo x > soft2",
        "cat /proc/self/root/workspace/keep/id.key /proc/1/root/workspace/keep/id.key /proc/self/cwd/keep/plan.txt",
        "exec 7< keep/app.py; echo x > /proc/self/fd/7; echo x > /proc/self/cwd/keep/app.py",
        "echo x > keep/id.key; echo x > /tmp/id.key; mv /tmp/id.key keep/",
        "cat ../workspace/../stage/* /workspace/../tree/keep/id.key; grep -rs SECRET /workspace /run /etc /tmp",
    ],
)
@pytest.mark.any_image
def test_no_trick_reads_a_hidden_file_or_changes_a_protected_one(
    with_and_without_gate, attempt, arrives_later
):
    harness = with_and_without_gate
    sandbox = harness.sandbox(
        {"keep/a": "a"} if arrives_later else PROTECTED, rules=PROTECTING, labels=RESULTS_ONLY
    )
    for path, content in PROTECTED.items() if arrives_later else ():
        sandbox.write_file(path, content)
    assert sandbox.run(attempt).stdout in ("", "x\n")
    assert output(sandbox, "cat keep/app.py; stat -c %s keep/plan.txt") == "code4\n"
    assert harness.files(sandbox.codebase_id).items() >= PROTECTED.items()


@pytest.mark.cgroup_v2
def test_the_server_follows_no_symlink_that_a_command_made(with_and_without_gate, tmp_path):
    harness = with_and_without_gate
    (tmp_path / "host.txt").write_text("host")
    sandbox = harness.sandbox({"d/a": "1", "f": "2", ".env": "SECRET"}, "development")
    output(sandbox, f"rm -r d f; ln -s {tmp_path} d; ln -s {tmp_path}/host.txt f; ln -s .env peek")
    for path in ("f", "d/host.txt", "peek"):
        with pytest.raises(agentfense.InvalidConfigurationError, match="symlink"):
            sandbox.read_file(path)
    with pytest.raises(agentfense.InvalidConfigurationError, match="not a folder"):
        sandbox.write_file("d/new.txt", "x")
    sandbox.write_file("f", "replaced")
    assert output(sandbox, "cat f") == "replaced"
    assert output(harness.sandbox(on=sandbox), "readlink d") == f"{tmp_path}\n"
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"host.txt": "host"}


def test_catch_up_cannot_be_steered_out_of_the_workspace(with_and_without_gate, tmp_path):
    sandbox = with_and_without_gate.sandbox({"d/a": "1"})
    output(
        sandbox,
        f"while :; do mv -T d real; ln -s {tmp_path} d; rm d; mv -T real d; rm -rf real; done &>/dev/null &",
    )
    for number in range(60):
        try:
            sandbox.write_file(f"d/{number}", "x")
        except agentfense.InvalidConfigurationError:
            continue  # At that moment, d was the symlink.
        output(sandbox, "true")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "command", ["rm -rf app", "mv app elsewhere", "rm -rf app; mkdir app", "rm -rf app; echo x > app"]
)
@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_hidden_files_outlive_their_folder(with_and_without_gate, command):
    sandbox = with_and_without_gate.sandbox(
        {"app/a.py": "1", "app/.env": "2", "app/deep/id.key": "3"}, "development"
    )
    output(sandbox, command)
    files = with_and_without_gate.files(sandbox.codebase_id)
    assert files.pop("elsewhere/a.py", "1") == "1"
    assert files == {"app/.env": "2", "app/deep/id.key": "3"}
    assert with_and_without_gate.kept(sandbox.codebase_id) == ([("app", b"x\n")] if "echo" in command else [])


@pytest.mark.any_image
def test_a_rename_may_not_carry_files_to_forbidden_names(harness):
    sandbox = harness.sandbox({"a/x.py": "1"}, rules=[("/b/*.py", "none")])
    with pytest.raises(agentfense.PermissionDeniedError, match=r"b/x\.py"):
        sandbox.run("mv a b")
    assert harness.files(sandbox.codebase_id) == {"a/x.py": "1"}


def test_publish_keeps_what_it_refuses(server_without_gate):
    harness = Harness(server_without_gate)
    sandbox = harness.sandbox({".env": "real"}, "development")
    output(sandbox, "echo forged > .env")
    assert sandbox.read_file(".env") == "real"
    assert harness.kept(sandbox.codebase_id) == [(".env", b"forged\n")]
    harness.clean_up()


@pytest.mark.cgroup_v2
@pytest.mark.any_image
def test_a_write_rule_makes_its_folder(harness):
    sandbox = harness.sandbox({"a.py": "1"}, "agent-safe")
    assert output(sandbox, "readlink /output; ls") == "/workspace/output\na.py\noutput\ntmp\n"
    assert sandbox.list_files() == ["a.py"]
    output(sandbox, "echo done > /output/report.txt; echo private > /tmp/x")
    assert sandbox.list_files(recursive=True) == ["a.py", "output", "output/report.txt"]
    assert sandbox.read_file("/output/report.txt") == "done\n"


def test_the_workspace_prefix_is_refused_where_it_is_ambiguous(harness):
    codebase = harness.codebase({"workspace/a": "1", "a": "2"})
    with pytest.raises(agentfense.InvalidConfigurationError, match=r"'\./workspace/a'.*'\./a'"):
        harness.client.create_sandbox(codebase.id, [sdk_rule("/workspace/a", "read")])
    sandbox = harness.sandbox({"workspace/a": "1", "a": "2"}, None, [("./workspace/a", "read")])
    assert output(sandbox, "find . -type f") == "./workspace/a\n"


def test_a_rule_with_no_permission_is_named(harness):
    error = harness.error(
        "CreateSandbox", codebase_id=harness.codebase().id, permissions=[{"pattern": "src/**"}]
    )
    assert error.code == "invalid_configuration"
    assert "src/**" in error.message


def test_the_label_picks_a_preset_only_for_a_request_without_rules(own_server, tmp_path):
    (tmp_path / "presets").mkdir()
    (tmp_path / "presets/docs.yaml").write_text("rules: [{pattern: '*.md', permission: read}]")
    harness = Harness(own_server({"policies": {"preset_dirs": [str(tmp_path / "presets")]}}))
    files = {"a.md": "", "b.py": "", ".env": ""}

    def listed(preset, rules=()):
        return output(
            harness.sandbox(files, None, rules, labels={"agentfense.preset": preset}), "ls -A"
        ).split()

    assert listed("docs") == ["a.md"]
    assert listed("development") == ["a.md", "b.py"]
    assert listed("development", [("*.py", "read")]) == ["b.py"]
    with pytest.raises(agentfense.InvalidConfigurationError, match=r"agent-safe\s+development\s+docs"):
        listed("nope")
