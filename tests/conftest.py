import subprocess

import psutil
import pytest

from tests.harness import Harness
from tests.server_process import ServerProcess, wait_until


def _serve(tmp_path_factory, config):
    server = ServerProcess(tmp_path_factory.mktemp("server"), config)
    yield server
    server.stop()


def _use(server):
    """Each test ends by checking that its sandboxes left no process, cgroup, descriptor or mount."""
    harness = Harness(server)
    yield harness
    harness.clean_up()
    wait_until(lambda: all(_is_plumbing(process) for process in server.descendants()))
    assert server.sandbox_cgroups() == []
    wait_until(lambda: server.sandbox_descriptors() == [])


def _is_plumbing(process):
    try:
        return "launcher_process" in " ".join(process.cmdline()) and not process.children()
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    yield from _serve(tmp_path_factory, {"sandbox": {"cleanup_interval": "1h"}})


@pytest.fixture(scope="session")
def server_without_gate(tmp_path_factory):
    yield from _serve(tmp_path_factory, {"runtime": {"gate": False}})


@pytest.fixture
def harness(server):
    yield from _use(server)


@pytest.fixture(params=["server", "server_without_gate"])
def with_and_without_gate(request):
    yield from _use(request.getfixturevalue(request.param))


@pytest.fixture
def sandbox(harness):
    return harness.sandbox({"src/app.py": "print('hello')\n", ".env": "TOKEN=1\n"}, "development")


@pytest.fixture
def own_server(tmp_path):
    """Starts a server that the test may configure, stop and kill."""
    servers = []

    def start(config=None, **options):
        servers.append(ServerProcess(tmp_path, config, **options))
        return servers[-1]

    yield start
    for started in servers:
        if started.process.poll() is None:
            started.stop()


@pytest.fixture
def small_disk(tmp_path):
    image, folder = tmp_path / "disk.img", tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mkfs.ext4", "-q", image, "64M"], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", image, folder], check=True)
    yield folder
    subprocess.run(["umount", folder], check=True)
