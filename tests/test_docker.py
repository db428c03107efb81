"""What is particular to Docker. The behaviour that it shares with bubblewrap runs with --image."""

import errno
import gzip
import hashlib
import io
import json
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import agentfense_client as af
from tests.docker_engine import IMAGES, DockerEngine
from tests.harness import Harness
from tests.server_process import CHECKOUT, wait_until

pytestmark = pytest.mark.docker


@pytest.fixture
def serve(own_server, engine):
    def start(on=engine, runtime=None, **docker):
        server = own_server({"runtime": {**(runtime or {}), "docker": {"host": on.host, **docker}}})
        server.use_docker(on, IMAGES["busybox"])
        return server

    return start


def start(server, image=IMAGES["busybox"], **options):
    return af.Sandbox.from_local(
        CHECKOUT / "examples/shop",
        "development",
        runtime="docker",
        image=image,
        endpoint=server.endpoint,
        **options,
    )


def failed_start(server, image, kind):
    sandbox = start(server, image, auto_start=False)
    with pytest.raises(kind) as caught:
        sandbox.start()
    assert (sandbox.refresh().status, sandbox.runtime) == ("error", "docker")
    wait_until(lambda: server.containers() == [])
    return caught.value


def image_of(engine, tmp_path, tag, change):
    """busybox, after `change` has had its way with the archive."""
    with (
        tarfile.open(CHECKOUT / ".cache/images/busybox.tar") as source,
        tarfile.open(tmp_path / "image.tar", "w") as made,
    ):
        change(source, made)
    engine.cli("import", tmp_path / "image.tar", tag)
    return tag


def test_the_images_environment_counts_and_its_entrypoint_does_not(serve, engine):
    changes = [
        "ENV GREETING=hi PATH=/opt/bin:/bin HOME=/root",
        'ENTRYPOINT ["/bin/false"]',
        "USER root",
        "WORKDIR /app",
        "VOLUME /workspace",
    ]
    engine.load("busybox", "configured", *changes)
    with start(serve(), "configured") as sandbox:
        shown = "hi /home/agent/.local/bin:/opt/bin:/bin /home/agent /workspace agent prices.py\n"
        for run in (sandbox.run, sandbox.session().exec):
            assert run("echo $GREETING $PATH $HOME $PWD $(whoami) pr*").stdout == shown
        assert sandbox.run("awk '$2 == \"/\" {print substr($4, 1, 2)}' /proc/mounts").stdout == "ro\n"
        assert (sandbox.info.runtime, sandbox.info.image) == ("docker", "configured")
        terminal = sandbox.client.interact(sandbox.id, "stty size; tty", b"", terminal_size=(30, 100))
        assert terminal.result().stdout.split() == ["30", "100", "/dev/pts/0"]
    wait_until(lambda: engine.client.volumes.list() == [])


def test_pip_installs_into_home_and_onto_the_path(serve):
    with start(serve(), IMAGES["debian"]) as sandbox:
        sandbox.write_file("hello.py", "def main(): print('installed')")
        setup = "import setuptools; setuptools.setup(name='hello', py_modules=['hello'], "
        setup += "entry_points={'console_scripts': ['hello=hello:main']})"
        sandbox.write_file("setup.py", setup)
        result = sandbox.run(
            "pip install -q --no-index --no-build-isolation . && cd / && hello && which hello",
            raise_on_error=True,
        )
        assert result.stdout == "installed\n/home/agent/.local/bin/hello\n"


def test_commands_are_at_least_as_confined_as_under_docker_exec(serve, engine):
    server = serve()
    with start(
        server, IMAGES["debian"], resources=af.ResourceLimits(200 << 20, 150_000, 512, 100)
    ) as sandbox:
        (container,) = server.containers()
        wanted = {
            "Memory": 200 << 20,
            "MemorySwap": 200 << 20,
            "CpuQuota": 150_000,
            "CpuShares": 512,
            "NetworkMode": "none",
        }
        assert container.attrs["HostConfig"].items() >= wanted.items()
        facts = "grep -E '^(Cap|NoNew|Seccomp:)' /proc/self/status; "
        facts += "readlink /proc/self/ns/{net,pid,mnt,ipc,uts}; ls /sys/class/net"
        ours = sandbox.run(facts).stdout
        assert ours == engine.cli("exec", container.id, "bash", "-c", facts)
        assert "CapBnd:\t0000000000000000" in ours and ours.endswith("\nlo\n")

        sandbox.write_file("probe.c", Path(__file__).with_name("syscall_probe.c").read_text())
        sandbox.run("gcc -o /tmp/probe probe.c", raise_on_error=True)
        under_exec, inside = (
            dict(map(int, line.split()) for line in printed.splitlines())
            for printed in (engine.cli("exec", container.id, "/tmp/probe"), sandbox.run("/tmp/probe").stdout)
        )
        blocked, blocked_inside = (
            {number for number, error in each.items() if error in (errno.EPERM, errno.ENOSYS)}
            for each in (under_exec, inside)
        )
        assert 150 < len(blocked) < 300 and blocked - blocked_inside == set()

        sandbox.start_command("exec sleep 600")
        sleeper = wait_until(lambda: [each for each in server.descendants() if each.name() == "sleep"])[0]
        theirs, mine = (
            Path(f"/proc/{pid}/cgroup").read_text().splitlines()
            for pid in (container.attrs["State"]["Pid"], sleeper.pid)
        )
        for container_line, line in zip(theirs, mine, strict=True):
            is_unused_v2 = line.startswith("0::") and len(mine) > 1
            assert is_unused_v2 or line.startswith(container_line.removesuffix("/agentfense-host"))


@pytest.fixture
def registry():
    """Serves busybox as `slow:latest`, and holds back its layer until `released` is set."""
    layer = (CHECKOUT / ".cache/images/busybox.tar").read_bytes() + bytes(512)

    def digest(content):
        return f"sha256:{hashlib.sha256(content).hexdigest()}"

    def described(kind, content):
        return {
            "mediaType": f"application/vnd.docker.{kind}",
            "size": len(content),
            "digest": digest(content),
        }

    config = json.dumps(
        {
            "architecture": "amd64",
            "os": "linux",
            "config": {},
            "rootfs": {"type": "layers", "diff_ids": [digest(layer)]},
        }
    ).encode()
    packed, kind = gzip.compress(layer), "application/vnd.docker.distribution.manifest.v2+json"
    parts = {
        "config": described("container.image.v1+json", config),
        "layers": [described("image.rootfs.diff.tar.gzip", packed)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, **parts}).encode()
    paths = {
        f"/v2/slow/{'manifests' if each is manifest else 'blobs'}/{digest(each)}": each
        for each in (manifest, config, packed)
    }
    paths |= {"/v2/": b"{}", "/v2/slow/manifests/latest": manifest}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (content := paths.get(self.path)) is None:
                return self.send_error(404)
            if content is packed:
                served.asked.set()
                served.released.wait()
            self.send_response(200)
            for name, value in (
                ("Content-Type", kind),
                ("Content-Length", len(content)),
                ("Docker-Content-Digest", digest(content)),
            ):
                self.send_header(name, value)
            self.end_headers()
            return self.command == "GET" and self.wfile.write(content)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.asked, served.released, served.name = (
            threading.Event(),
            threading.Event(),
            f"127.0.0.1:{served.server_port}",
        )
        threading.Thread(target=served.serve_forever).start()
        yield served
        served.released.set()
        served.shutdown()


def test_a_missing_image_is_pulled_while_other_calls_go_on(serve, registry):
    server = serve()
    sandbox = start(server, f"{registry.name}/slow", auto_start=False)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(sandbox.start)
        assert registry.asked.wait(30)
        sandbox.write_file("during", "the pull")
        assert sandbox.client.get_sandbox(sandbox.id).status == "pending"
        other = af.Sandbox.from_codebase(sandbox.codebase_id, "read-only", endpoint=server.endpoint)
        assert other.run("cat during").stdout == "the pull"
        registry.released.set()
        assert starting.result().run("cat during").stdout == "the pull"


def test_a_failed_pull(serve, registry):
    error = failed_start(serve(), f"{registry.name}/absent:1", af.ImagePullError)
    assert error.image == f"{registry.name}/absent:1" and error.details


@pytest.mark.parametrize("fault", ["no shell", "a shell that exits", "/workspace is a symlink"])
def test_an_unusable_image(serve, engine, tmp_path, fault):
    def change(source, made):
        for member in source:
            if member.name != "./bin/sh" or "symlink" in fault:
                made.addfile(member, source.extractfile(member) if member.isfile() else None)
        extra = tarfile.TarInfo("workspace" if "symlink" in fault else "bin/sh")
        if "symlink" in fault:
            extra.type, extra.linkname = tarfile.SYMTYPE, str(tmp_path)
            made.addfile(extra)
        elif "exits" in fault:
            extra.size, extra.mode = len(script := b"#!/bin/false\n"), 0o755
            made.addfile(extra, io.BytesIO(script))

    failed_start(serve(), image_of(engine, tmp_path, "unusable", change), af.ImageUnusableError)


def test_an_images_links_lead_the_server_to_no_host_file(serve, engine, tmp_path):
    (tmp_path / "victim").write_text("host")

    def change(source, made):
        for member in source:
            made.addfile(member, source.extractfile(member) if member.isfile() else None)
        link = tarfile.TarInfo("etc/gitconfig")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "victim")
        made.addfile(link)

    assert start(serve(), image_of(engine, tmp_path, "linked", change)).run("true").success
    assert (tmp_path / "victim").read_text() == "host"


@pytest.mark.parametrize("how", [["rm", "-f"], ["kill"]])
def test_a_container_that_goes_behind_our_back(serve, engine, how):
    server = serve()
    sandbox = start(server)
    session, command = sandbox.session(), sandbox.start_command("echo 1 > kept; echo ready; sleep 600")
    command.read_output(10)
    engine.cli(*how, server.containers()[0].id)
    for call in (command.wait, lambda: sandbox.run("true")):
        with pytest.raises(af.SandboxNotRunningError) as caught:
            call()
        assert caught.value.current_status == "error"
    with pytest.raises(af.SessionClosedError):
        session.exec("true")
    assert sandbox.start().run("cat kept").stdout == "1\n"
    wait_until(lambda: len(server.containers()) == 1)


def test_an_engine_that_is_down_and_comes_back(serve):
    engine = DockerEngine()
    try:
        engine.load("busybox")
        engine.stop()
        server = serve(engine)
        sandbox = start(server, auto_start=False, retry=af.RetryPolicy(attempts=1))
        with pytest.raises(af.RuntimeUnavailableError):
            sandbox.start()
        assert sandbox.refresh().status == "error"
        assert af.Sandbox.from_codebase(sandbox.codebase_id, endpoint=server.endpoint).run("true").success
        engine.start()
        assert sandbox.start().run("true").success
        engine.stop()
        assert sandbox.refresh().status == "error"
        engine.start()
        assert sandbox.start().run("true").success
        wait_until(lambda: len(server.containers()) == 1)
        server.stop()
    finally:
        engine.close()


@pytest.mark.parametrize("host", ["tcp://docker.invalid:2375", "ssh://user@docker.invalid"])
def test_a_remote_engine_is_refused_without_being_dialled(own_server, host):
    error = failed_start(own_server({"runtime": {"docker": {"host": host}}}), "any", af.HostCapabilityError)
    assert "not processes of this host" in error.message


def test_an_engine_whose_pids_are_not_ours_is_refused(own_server, engine):
    """As it is for a server in a container that lacks `pid: host`."""
    server = own_server(
        {"runtime": {"docker": {"host": engine.host}}}, prefix=["unshare", "--pid", "--fork", "--mount-proc"]
    )
    server.use_docker(engine, None)
    assert "pid: host" in failed_start(server, IMAGES["busybox"], af.HostCapabilityError).hint


def test_images_can_be_restricted_and_have_a_default(serve):
    server = serve(
        runtime={"type": "docker"},
        allowed_images=["agentfense-test/busy*:*"],
        default_image=IMAGES["busybox"],
        default_memory="99m",
    )
    for image in (IMAGES["debian"], "agentfense-test/busybox/x", "evil.invalid/agentfense-test/busybox"):
        with pytest.raises(af.ImageNotAllowedError, match="busy"):
            start(server, image)
    for image in ("../../containers/x", "a b", "a?force=1", "UPPER"):
        with pytest.raises(af.InvalidConfigurationError, match="not the name"):
            start(server, image)
    harness = Harness(server)
    created = harness.call("CreateSandbox", codebase_id=harness.codebase().id)
    assert (created.runtime, created.image, created.resources.memory_bytes) == (
        2,
        IMAGES["busybox"],
        99 << 20,
    )
    assert harness.client.create_sandbox(created.codebase_id).runtime.value == "bwrap"


def test_leftovers_are_removed_at_start_and_no_other_container(serve, engine):
    others = [
        engine.client.containers.run(
            IMAGES["busybox"], "sleep 600", detach=True, network_mode="none", labels=labels
        )
        for labels in ({}, {"agentfense.instance": "another"})
    ]
    server = serve()
    sandbox = start(server)
    sandbox.run("echo 1 > kept; sleep 600 &")
    server.kill()
    wait_until(lambda: server.containers(all=False) == [])
    server.start()
    assert {each["Id"]: each["State"] for each in engine.containers()} == {
        each.id: "running" for each in others
    }
    assert af.Sandbox.connect(sandbox.id, server.endpoint).start().run("cat kept").stdout == "1\n"
    for each in others:
        each.remove(force=True)
