import json
import os
import re
import subprocess

import agentfense
import pytest

from agentfense_proto.errors import InvalidConfigurationError
from agentfense_server.config_sources import keys, load_config
from tests.harness import Harness, output
from tests.server_process import CHECKOUT, SERVER

# Every key that the original AgentFense server has.
ORIGINAL = """
server: {grpc_addr: ":9000", http_addr: ":8080"}
storage: {codebase_path: /srv/codebases, mount_path: /srv/mounts, db_path: /srv/sandbox.db}
runtime:
  type: docker
  bwrap_path: /usr/bin/bwrap
  default_timeout: 30s
  max_timeout: 1h30m
  docker:
    host: ""
    default_image: "ubuntu:22.04"
    network_mode: none
    enable_networking: false
    default_memory: 512m
    default_cpu_quota: 100000
    default_pids_limit: 256
sandbox: {default_expiration: 24h, max_per_user: 10, cleanup_interval: 5m}
logging: {level: WARN, format: json}
"""


def loaded(tmp_path, text, flags=None, **environment):
    (tmp_path / "c.yaml").write_bytes(text.encode())
    return load_config(None, flags or {}, {"AGENTFENSE_CONFIG": str(tmp_path / "c.yaml"), **environment})


@pytest.mark.parametrize("text", [ORIGINAL, "\ufeff" + ORIGINAL.replace("\n", "\r\n")])
def test_the_keys_of_the_original(tmp_path, text):
    config = loaded(tmp_path, text)
    assert (config.runtime.default_timeout, config.runtime.max_timeout) == (30, 5400)
    assert (config.runtime.docker.default_memory, config.sandbox.default_expiration) == (512 << 20, 86_400)
    assert (config.runtime.type, config.logging.level) == ("docker", "warn")


def test_flags_outrank_variables_which_outrank_the_file(tmp_path):
    variables = {"AGENTFENSE_SERVER_GRPC_ADDR": "localhost:1", "AGENTFENSE_SERVER_HTTP_ADDR": "localhost:2"}
    variables |= {"AGENTFENSE_RUNTIME_DOCKER_ALLOWED_IMAGES": "a:*, b", "AGENTFENSE_ENDPOINT": "the client's"}
    config = loaded(tmp_path, f"{ORIGINAL}exec:\n", {"server.grpc_addr": "[::1]:3"}, **variables)
    assert (config.server.grpc_addr, config.server.http_addr) == ("[::1]:3", "localhost:2")
    assert (config.runtime.docker.allowed_images, config.runtime.docker.default_pids_limit) == (
        ("a:*", "b"),
        256,
    )


@pytest.mark.parametrize(
    ("text", "variables", "named"),
    [
        ("server: {grpc_adr: x}", {}, "server.grpc_adr: unknown key"),
        ("runtime: {default_timeout: soon}", {}, "runtime.default_timeout: 'soon'"),
        ("runtime: {docker: {default_memory: 512x}}", {}, "runtime.docker.default_memory: '512x'"),
        ("runtime: {docker: {default_memory: 512}}", {}, "default_memory: 512 is less than"),
        ("runtime: {type: mock}", {}, "runtime.type"),
        ("- a", {"AGENTFENSE_LOGGING_LEVEL": "info"}, "top level"),
        (
            "",
            {"AGENTFENSE_SANDBOX_MAX_PER_USER": "many"},
            "AGENTFENSE_SANDBOX_MAX_PER_USER.*sandbox.max_per_user",
        ),
        ("", {"AGENTFENSE_RUNTIME_TIMEOUT": "1s"}, "AGENTFENSE_RUNTIME_TIMEOUT names no setting"),
        ("", {"AGENTFENSE_CONFIG": "/nowhere.yaml"}, "/nowhere.yaml: No such file"),
    ],
)
def test_a_fault_is_named(tmp_path, text, variables, named):
    with pytest.raises(InvalidConfigurationError, match=named):
        loaded(tmp_path, text, **variables)


def test_every_key_is_in_the_manual():
    manual = (CHECKOUT / "docs/configuration.md").read_text()
    assert [key for key in keys() if f"`{key}`" not in manual] == []


def test_the_originals_flags_with_one_dash(tmp_path):
    (tmp_path / "c.yaml").write_text("logging: {format: json}")
    (tmp_path / "codebases/cb_of_the_original").mkdir(parents=True)
    flags = ["-config", tmp_path / "c.yaml", "-grpc-addr", "localhost:0", "-http-addr=localhost:0"]
    flags += ["-codebase-path", tmp_path / "codebases", "-runtime", "bwrap"]
    environment = {**os.environ, "DOCKER_HOST": f"unix://{tmp_path}/none"}
    with subprocess.Popen([SERVER, *flags], stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            line = next(entry for entry in map(json.loads, server.stderr) if "serving" in entry["message"])
            endpoint = re.search(r"gRPC on (\S+),", line["message"])[1]
            with agentfense.Sandbox.from_local(str(CHECKOUT / "examples/shop"), endpoint=endpoint) as sandbox:
                assert "prices.py" in output(sandbox, "ls")
        finally:
            server.terminate()
    assert sorted(os.listdir(tmp_path / "codebases")) == ["agentfense", "cb_of_the_original"]


def test_state_in_three_places(small_disk, own_server, tmp_path):
    storage = {
        "codebase_path": str(small_disk),
        "mount_path": str(tmp_path / "m"),
        "db_path": str(tmp_path / "db/x"),
    }
    server = own_server({"storage": storage})
    sandbox = Harness(server).sandbox({"a": "1"}, "agent-safe")
    output(sandbox, "cp a /output/b")
    server.kill()
    server.start()
    assert Harness(server).files(sandbox.codebase_id) == {"a": "1", "output/b": "1"}
    assert len(list(small_disk.glob("agentfense/codebases/*/*"))) == 2
    assert (tmp_path / "db/x").stat().st_mode & 0o077 == 0


def test_max_per_user(own_server):
    client = Harness(own_server({"sandbox": {"max_per_user": 2}})).client
    mine, also_mine, theirs = (client.create_codebase("n", owner).id for owner in ("me", "me", "them"))
    first, *_ = (client.create_sandbox(each) for each in (mine, also_mine, theirs))
    with pytest.raises(agentfense.ResourceLimitExceededError, match="max_per_user"):
        client.create_sandbox(mine)
    client.destroy_sandbox(first.id)
    client.create_sandbox(mine)
