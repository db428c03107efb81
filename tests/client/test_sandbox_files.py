"""A sandbox's file calls, which are safe to hand to an agent."""

import random

import pytest

import agentfense_client as af
from agentfense_policies.rules import Level
from tests.harness import output
from tests.policy_examples import policy, random_path, random_rules


@pytest.mark.parametrize(
    "path",
    [
        "id.key",
        "absent.key",
        "secrets/token",
        "secrets/absent",
        "secrets",
        "/workspace/secrets/token",
        "/secrets/token",
        "docs/../id.key",
        "/tmp/../workspace/id.key",
        "id.key/x",
    ],
)
def test_a_hidden_path_is_denied_whether_or_not_it_exists(from_local, path):
    sandbox = from_local()
    for call in (sandbox.read_file, sandbox.list_files, lambda path: sandbox.write_file(path, "x")):
        with pytest.raises(af.PermissionDeniedError) as caught:
            call(path)
        assert caught.value.rule in ("**/*.key", "**/secrets/**")
        assert "owner can use client." in caught.value.hint
    assert sandbox.client.download_file(sandbox.codebase_id, "id.key") == b"SECRET"


def test_levels(from_local):
    sandbox = from_local("read-only", permissions=[{"pattern": "/docs/**", "permission": "view"}])
    assert sandbox.read_file("app.py") == "print('hi')\n"
    assert sandbox.list_files("/workspace/docs") == ["docs/a.md"]
    for refused in (lambda: sandbox.read_file("docs/a.md"), lambda: sandbox.write_file("app.py", "")):
        with pytest.raises(af.PermissionDeniedError):
            refused()
    for missing in (sandbox.read_file, sandbox.list_files):
        with pytest.raises(af.FileNotFoundError):
            missing("absent")


def test_tmp_and_home(from_local):
    sandbox = from_local("view-only")
    sandbox.write_file("/tmp/deep/in/run.sh", "#!/bin/sh\necho ran > ~/out")
    assert sandbox.run("/tmp/deep/in/run.sh && rm -r /tmp/deep/in && mkfifo /tmp/pipe").success
    assert sandbox.stop().read_file("~/out") == sandbox.read_file("/home/agent/out") == "ran\n"
    assert sandbox.list_files("/tmp", recursive=True) == ["/tmp/deep"]
    with pytest.raises(af.FileNotFoundError):
        sandbox.read_file("/tmp/pipe")
    for path in ("/tmp", "/tmp/deep", "~/out/x"):
        with pytest.raises(af.UploadError):
            sandbox.write_file(path, "x")


def test_symlinks_are_followed_only_as_far_as_the_sandbox_could(from_local, tmp_path):
    (tmp_path / "host.txt").write_text("host")
    sandbox = from_local()
    links = {
        "fine": "docs/a.md",
        "/tmp/w": "/workspace",
        "key": "id.key",
        "/tmp/key": "../workspace/secrets/token",
    }
    links |= {
        "etc": "/etc/passwd",
        "up": "../../../etc/passwd",
        "/tmp/host": f"{tmp_path}/host.txt",
        "loop": "loop",
    }
    sandbox.run("; ".join(f"ln -s {target} {link}" for link, target in links.items()), raise_on_error=True)
    assert sandbox.read_file("fine") == sandbox.read_file("/tmp/w/fine") == "doc"
    sandbox.write_file("fine", "edited")
    assert sandbox.run("cat docs/a.md").stdout == "edited"
    for link in ("key", "/tmp/key", "/tmp/w/id.key", "etc", "up", "../etc/passwd"):
        for call in (sandbox.read_file, lambda path: sandbox.write_file(path, "x")):
            with pytest.raises(af.PermissionDeniedError):
                call(link)
    with pytest.raises(af.InvalidPathError):
        sandbox.read_file("loop")
    with pytest.raises(af.FileNotFoundError):
        sandbox.read_file("/tmp/host")
    sandbox.write_file("/tmp/host", "the sandbox's own /tmp")
    assert (tmp_path / "host.txt").read_text() == "host"


def test_a_write_keeps_the_mode_of_the_file_it_replaces(from_local):
    sandbox = from_local()
    sandbox.run("chmod 750 app.py")
    sandbox.write_file("app.py", "new")
    assert sandbox.run("stat -c %a app.py").stdout == "750\n"


def test_a_download_goes_through_the_rules(from_local, tmp_path):
    sandbox = from_local(permissions=[{"pattern": "/docs/**", "permission": "view"}])
    sandbox.run("mkdir /tmp/out; echo 1 > /tmp/out/a")
    transfer = sandbox.download("", tmp_path / "all")
    assert sorted(path.name for path in (tmp_path / "all").rglob("*")) == ["app.py", "docs"]
    assert list(transfer.skipped) == ["docs/a.md"]
    sandbox.download("/tmp/out", tmp_path / "out")
    sandbox.download("/tmp/out/a", tmp_path / "named")
    assert (tmp_path / "out/a").read_text() == (tmp_path / "named").read_text() == "1\n"


@pytest.mark.parametrize("seed", range(8))
def test_file_calls_agree_with_what_commands_see(harness, seed):
    rng = random.Random(seed)
    rules, paths = random_rules(rng), {random_path(rng) for _ in range(30)}
    published = harness.sandbox({path: path for path in paths}, None, rules)
    sandbox, decided = af.Sandbox.connect(published.id, harness.server.endpoint), policy(rules)
    for recursive, depth in ((True, ""), (False, "-maxdepth 1")):
        inside = output(published, f"find . -mindepth 1 {depth} -printf '%P\\n'").splitlines()
        assert sandbox.list_files(recursive=recursive) == sorted(inside), rules

    def allows(call, *arguments):
        try:
            call(*arguments)
        except af.PermissionDeniedError:
            return False
        return True

    for path in paths:
        assert allows(sandbox.read_file, path) == (decided.level(path) >= Level.READ)
        assert allows(sandbox.write_file, path, "x") == (decided.level(path) is Level.WRITE)
    sandbox.destroy()


def test_no_folder_is_made_or_shown_that_a_command_could_not(from_local, project):
    (project / "link").symlink_to("/srv/target")
    sandbox = from_local("", permissions=[{"pattern": "**/*.md", "permission": "write"}])
    sandbox.write_file("docs/b.md", "fine")
    for path in ("new/a.md", "secrets/a.md", "app.py/a.md", "link/a.md"):
        with pytest.raises(af.PermissionDeniedError):
            sandbox.write_file(path, "x")
        with pytest.raises(af.FileNotFoundError):
            sandbox.read_file(path)
    with pytest.raises(af.InvalidConfigurationError):
        sandbox.write_file("docs/b.md", None)
