"""Moving over from the published SDK is a change of import."""

import dataclasses
import enum
import inspect
import subprocess
import sys
import tomllib

import agentfense
import pytest

import agentfense_client
from tests.client.conftest import write_tree
from tests.server_process import CHECKOUT


def parameters(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def assert_takes_the_same(ours, theirs):
    expected, actual = parameters(theirs), parameters(ours)
    assert actual[: len(expected)] == expected
    assert all(default is not inspect.Parameter.empty for *_, default in actual[len(expected) :])
    assert inspect.iscoroutinefunction(ours) == inspect.iscoroutinefunction(theirs)


@pytest.mark.parametrize("name", agentfense.__all__)
def test_each_public_name(name):
    ours, theirs = getattr(agentfense_client, name), getattr(agentfense, name)
    assert name in agentfense_client.__all__
    if not callable(theirs):
        assert ours == theirs
    elif inspect.isfunction(theirs):
        assert_takes_the_same(ours, theirs)
    elif issubclass(theirs, enum.Enum):
        assert {each.name: each.value for each in ours} == {each.name: each.value for each in theirs}
    elif issubclass(theirs, Exception):
        values = {
            each: 7 if each in ("exit_code", "grpc_code", "timeout_seconds") else each
            for each, *_ in parameters(theirs)
        }
        for error in (ours(*values.values()), ours(**values)):
            assert {each: getattr(error, each) for each in values} == values
    else:
        if dataclasses.is_dataclass(theirs):
            names = [field.name for field in dataclasses.fields(theirs)]
            assert [field.name for field in dataclasses.fields(ours)][: len(names)] == names
        else:
            assert_takes_the_same(ours.__init__, theirs.__init__)
        for member, value in inspect.getmembers(theirs):
            if member.startswith("_") and not member.endswith(("enter__", "exit__")):
                continue
            assert hasattr(ours, member), member
            if inspect.isroutine(value) and not member.startswith("_"):
                assert_takes_the_same(getattr(ours, member), value)


def test_functions_give_the_same_answers(tmp_path):
    root = str(
        write_tree(
            tmp_path / "my  app!",
            {"a.py": "1", "b.pyc": "2", "d/c": "33", ".gitignore": "# x\n\n*.log", "e.log": ""},
        )
    )
    rule = [{"pattern": "/x/**", "permission": "write", "priority": 5}]

    def answers(sdk):
        return (
            [each.to_dict() for each in sdk.extend_preset("agent-safe", rule, rule)],
            [sdk.human_readable_size(size) for size in (0, 1023, 1024, 5 << 20, 1 << 60)],
            (sdk.generate_codebase_name(root), sdk.generate_owner_id(), sdk.count_files(root)),
            (sorted(sdk.walk_directory(root)), sdk.parse_ignore_file(f"{root}/.gitignore")),
            sdk.ResourceLimits.from_dict({"pids_limit": 3}).to_dict(),
        )

    assert answers(agentfense_client) == answers(agentfense)
    with pytest.warns(UserWarning, match="d/c is left out"):
        assert "d/c" not in dict(agentfense_client.walk_directory(root, [".gitignore"], max_file_size=1))


def test_values_from_the_server_are_the_same(harness, sandbox):
    session = sandbox.session()
    with agentfense_client.SandboxClient(harness.server.endpoint) as ours:
        for call, argument in (
            ("get_sandbox", sandbox.id),
            ("get_codebase", sandbox.codebase_id),
            ("get_session", session.id),
        ):
            mine, theirs = (
                dataclasses.asdict(getattr(client, call)(argument)) for client in (ours, harness.client)
            )
            for name, value in theirs.items():
                if name == "resources":
                    value = value | {extra: mine[name][extra] for extra in ("disk_bytes", "disk_files")}
                if name == "permissions":
                    value = [rule | {"ask": None} for rule in value]
                assert (
                    abs(mine[name] - value).microseconds < 5
                    if name.endswith("_at") and value
                    else mine[name] == value
                )


def test_the_quickstart_with_its_import_changed(harness):
    script = CHECKOUT / "examples/quickstart.py"
    code = f"__file__ = {str(script)!r}\n" + script.read_text().replace(
        "from agentfense ", "from agentfense_client "
    )
    printed = subprocess.run(
        [sys.executable, "-c", code, harness.server.endpoint], capture_output=True, text=True, check=True
    )
    assert "Ran 1 test" in printed.stdout and "cannot write /workspace/prices.py" in printed.stdout


def test_the_client_needs_nothing_that_only_linux_has(harness, project):
    requirements = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    linux_only = {each.split(">")[0] for each in requirements if "sys_platform == 'linux'" in each}
    assert linux_only >= {"psutil", "pyseccomp", "grpcio-health-checking", "grpcio-reflection"}
    absent = (
        "psutil pyseccomp grpc_health grpc_reflection fcntl termios tty pwd grp resource agentfense_runtimes"
    )
    code = f"import asyncio, sys; sys.modules.update(dict.fromkeys({absent.split()})); "
    code += "import agentfense_client.cli.main as m; m.main()"
    (project / "p.yaml").write_text("[{pattern: '*', permission: read}]")
    command = [
        "run",
        "--endpoint",
        harness.server.endpoint,
        "--policy",
        project / "p.yaml",
        project,
        "cat app.py",
    ]
    ended = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True, input="")
    assert (ended.stdout, ended.stderr) == ("print('hi')\n", "")
