import socket
from contextlib import closing

import pytest

import agentfense_client as af
from tests.conftest import used
from tests.mock_hosts import ADDRESS, MockHosts

SECRET = "s3cret-token"


@pytest.fixture(scope="package")
def all_hosts(tmp_path_factory):
    with closing(MockHosts(tmp_path_factory.mktemp("hosts"))) as started:
        yield started


@pytest.fixture
def hosts(all_hosts):
    all_hosts.forget()
    return all_hosts


@pytest.fixture(scope="package")
def network_server(new_server, tmp_path_factory, all_hosts):
    allow = ["packages.test:*", "api.test:*", "wrong-name.test:*", "*.cdn.test:*", f"{ADDRESS}:*"]
    with socket.socket() as unused:
        unused.bind((ADDRESS, 0))
        via = f"http://user:p%40ss@{ADDRESS}:{all_hosts.upstream.port}"
        credentials = [
            {"host": f"{name}:*", "prefix": "Bearer", "value_env": "API_TOKEN"}
            for name in ("api.test", "wrong-name.test")
        ]
        profiles = {
            "build": {"allow": allow, "ask": ["git.test:*", "other.test:*"], "credentials": credentials},
            "open": {"allow": ["*"]},
            "host": {"allow": ["*", "127.0.0.0/8:*", "0.0.0.0:*", "[::1]:*"]},
            "routed": {
                "allow": [*allow, "*.far.test:*"],
                "routes": [{"via": via}],
                "credentials": credentials,
            },
            "cut-off": {"allow": allow, "routes": [{"via": f"http://{ADDRESS}:{unused.getsockname()[1]}"}]},
        }
        config = {
            "runtime": {"warm_sandboxes": 0},
            "network": {"profiles": profiles},
            "tenants": {"overrides": {"acme": {"network_profiles": ["open"]}}},
        }
        environment = all_hosts.server_environment() | {"API_TOKEN": SECRET}
        server = new_server(tmp_path_factory.mktemp("server"), config, environment=environment)
        yield server
        server.stop()


@pytest.fixture
def harness(network_server):
    yield from used(network_server)


@pytest.fixture
def online(harness):
    return lambda network="build", **options: harness.own_sandbox(network=network, **options)


def refusal(kind, call, *arguments, **options):
    with pytest.raises(af.SandboxError) as caught:
        call(*arguments, **options)
    assert type(caught.value) is kind, caught.value
    return caught.value
