"""The ways that people install the server."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

import agentfense_client as af
from tests.docker_engine import IMAGES
from tests.server_process import CHECKOUT, ServerProcess, wait_until

pytestmark = pytest.mark.deployment


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def assert_quickstart_works(endpoint, *image):
    printed = run(sys.executable, CHECKOUT / "examples/quickstart.py", endpoint, *image)
    assert "Ran 1 test" in printed and "cannot write /workspace/prices.py" in printed


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_works_outside_the_checkout(tmp_path, source):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    programs = tmp_path / "venv/bin"
    requirement = f"git+file://{CHECKOUT}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
        (requirement,) = tmp_path.glob("*.whl")
    run(
        programs / "pip",
        "install",
        "--only-binary=:all:",
        requirement,
        env={**os.environ, "CC": "/bin/false"},
    )
    server = ServerProcess(tmp_path, program=programs / "agentfense-server")
    try:
        assert_quickstart_works(server.endpoint)
        project = shutil.copytree(CHECKOUT / "examples/shop", tmp_path / "shop")
        assert (
            run(
                programs / "agentfense",
                "run",
                "--endpoint",
                server.endpoint,
                project,
                "ls pr*",
                cwd="/",
                input="",
            )
            == "prices.py\n"
        )
    finally:
        server.stop()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"localhost:{taken.getsockname()[1]}"


@pytest.fixture(scope="module")
def compose(engine, tmp_path_factory):
    """Builds the image on a base that is made here, and that trusts the certificates that this machine does."""
    program = CHECKOUT / ".cache/compose/bin/docker-compose"
    command = ["docker", "compose"]
    if subprocess.run([*command, "version"], capture_output=True).returncode:
        if not program.exists():
            run(
                "micromamba",
                "create",
                "-q",
                "-y",
                "-p",
                program.parents[1],
                "-c",
                "conda-forge",
                "docker-compose",
            )
        command = [program]
    engine.load("base", "plain-base")
    context = tmp_path_factory.mktemp("base")
    shutil.copy("/etc/ssl/certs/ca-certificates.crt", context)
    (context / "Dockerfile").write_text(
        "FROM plain-base\nCOPY ca-certificates.crt /opt/\nENV PIP_CERT=/opt/ca-certificates.crt"
    )
    engine.cli("build", "-t", "local-base", context)
    environment = engine.environment | {
        "AGENTFENSE_BASE_IMAGE": "local-base",
        "AGENTFENSE_DOCKER_SOCKET": str(engine.socket),
        "AGENTFENSE_SERVER_GRPC_ADDR": free_address(),
        "AGENTFENSE_SERVER_HTTP_ADDR": free_address(),
    }

    def call(*arguments):
        return run(*command, "--project-name", "test", *arguments, cwd=CHECKOUT, env=environment)

    call.endpoint = environment["AGENTFENSE_SERVER_GRPC_ADDR"]
    call("build", "agentfense")
    yield call
    call("--profile", "docker", "down", "--volumes")


def up(compose, engine, *service):
    compose("up", "--detach", *service)

    def is_healthy():
        (container,) = engine.client.containers.list(
            all=True, filters={"label": "com.docker.compose.project=test"}
        )
        assert container.attrs["RestartCount"] == 0, container.logs().decode()
        return container.attrs["State"].get("Health", {}).get("Status") == "healthy"

    wait_until(is_healthy, 90)


def test_compose_serves_bubblewrap_and_keeps_its_data(compose, engine):
    up(compose, engine)
    assert_quickstart_works(compose.endpoint)
    limits = af.ResourceLimits(memory_bytes=512 << 20)
    sandbox = af.Sandbox.from_local(
        CHECKOUT / "examples/shop", "development", resources=limits, endpoint=compose.endpoint
    )
    sandbox.run(
        "git init -q && git add . && git commit -qm one && rg -q total && python -m venv ~/v",
        raise_on_error=True,
    )
    with pytest.raises(af.CommandTimeoutError):
        sandbox.session().exec("rm prices.py; sleep 600", 0.5)
    compose("down")
    up(compose, engine)
    assert sandbox.start().run("git status --short").stdout == " D prices.py\n"
    sandbox.destroy()
    compose("down")


def test_the_docker_profile_serves_both_runtimes(compose, engine):
    up(compose, engine, "agentfense-docker")
    assert_quickstart_works(compose.endpoint)
    assert_quickstart_works(compose.endpoint, IMAGES["debian"])
    compose("--profile", "docker", "down")


def test_the_systemd_unit_is_valid(tmp_path):
    run(CHECKOUT / "bin/install-packages", "systemd")
    unit = (CHECKOUT / "deploy/agentfense-server.service").read_text()
    (tmp_path / "a.service").write_text(unit.replace("/opt/agentfense", str(CHECKOUT)))
    checked = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / "a.service"], capture_output=True, text=True
    )
    assert checked.returncode == 0 and "a.service" not in checked.stderr
