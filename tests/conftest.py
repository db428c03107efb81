import os
import subprocess

import psutil
import pytest

from tests.docker_engine import IMAGES, DockerEngine
from tests.harness import Harness
from tests.server_process import ServerProcess, wait_until


def pytest_addoption(parser):
    parser.addoption("--image", choices=IMAGES, help="run the sandboxes on Docker, with this test image")


def pytest_collection_modifyitems(config, items):
    """Without --image, all that needs no Docker engine. With it, the behaviour that every runtime shares."""
    image = config.getoption("--image")

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        if not image:
            return bool(config.getoption("-m")) or not marks & {"docker", "deployment"}
        has_tools = image == "debian" or "any_image" in marks
        return "every_runtime" in marks and "bubblewrap_only" not in marks and has_tools

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True, scope="session")
def own_settings_folder(tmp_path_factory):
    """The command line keeps its records there."""
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("settings"))


@pytest.fixture(scope="session")
def engine():
    started = DockerEngine()
    try:
        for name in IMAGES:
            started.load(name)
        yield started
    finally:
        started.close()


@pytest.fixture(scope="session")
def new_server(request):
    """Makes servers whose harness asks for the runtime under test."""
    image = request.config.getoption("--image")
    engine = request.getfixturevalue("engine") if image else None

    def make(folder, config, **options):
        environment = options.pop("environment", {}) | ({"DOCKER_HOST": engine.host} if engine else {})
        server = ServerProcess(folder, config, environment=environment, **options)
        if engine:
            server.use_docker(engine, IMAGES[image])
        return server

    return make


def _serve(new_server, tmp_path_factory, config):
    """With no warm pool, a test can check that nothing at all is left."""
    runtime = {"warm_sandboxes": 0, **config.get("runtime", {})}
    server = new_server(tmp_path_factory.mktemp("server"), config | {"runtime": runtime})
    yield server
    server.stop()


def used(server):
    """Each test ends by checking that its sandboxes left no process, cgroup, descriptor, mount or container."""
    harness = Harness(server)
    yield harness
    harness.clean_up()
    wait_until(lambda: all(_is_plumbing(process) for process in server.descendants()))
    wait_until(lambda: server.sandbox_cgroups() == server.containers() == [], 40)
    wait_until(lambda: server.sandbox_descriptors() == [])


def _is_plumbing(process):
    try:
        return "launcher_process" in " ".join(process.cmdline()) and not process.children()
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="session")
def server(new_server, tmp_path_factory):
    yield from _serve(new_server, tmp_path_factory, {"sandbox": {"cleanup_interval": "1h"}})


@pytest.fixture(scope="session")
def server_without_gate(new_server, tmp_path_factory):
    yield from _serve(new_server, tmp_path_factory, {"runtime": {"gate": False}})


@pytest.fixture
def harness(server):
    yield from used(server)


@pytest.fixture(params=["server", "server_without_gate"])
def with_and_without_gate(request):
    yield from used(request.getfixturevalue(request.param))


@pytest.fixture
def sandbox(harness):
    return harness.sandbox({"src/app.py": "print('hello')\n", ".env": "TOKEN=1\n"}, "development")


@pytest.fixture
def own_server(new_server, tmp_path):
    """Starts a server that the test may configure, stop and kill."""
    servers = []

    def start(config=None, **options):
        servers.append(new_server(tmp_path, config, **options))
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
