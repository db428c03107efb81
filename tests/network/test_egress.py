import base64
import hashlib
import io
import json
import random
import shlex
import subprocess
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import agentfense
import psutil
import pytest

import agentfense_client as af
from tests.callers import new_token
from tests.harness import RESULTS_ONLY, output
from tests.mock_hosts import ADDRESS
from tests.network.conftest import SECRET, refusal
from tests.server_process import wait_until

pytestmark = pytest.mark.every_runtime
host_tools = pytest.mark.bubblewrap_only  # The images have no curl or npm, and trust their own authorities.

RAW = """
import os, socket, sys
connection = socket.create_connection(("127.0.0.1", int(os.environ["http_proxy"].rpartition(":")[2])))
connection.sendall(sys.stdin.buffer.read())
connection.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(connection.makefile("rb").read())
"""


def fetch(url):
    return f'python3 -c \'import urllib.request as u; print(u.urlopen("{url}").read().decode(), end="")\''


def raw(sandbox, request):
    """What the proxy answers to these very bytes."""
    return sandbox.run(f"python3 -S -c {shlex.quote(RAW)}", stdin=request)


def tunnel_to(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"


def test_the_default_is_no_network(online, hosts):
    sandbox = online(None)
    assert sandbox.info.network == "none" and "proxy" not in output(sandbox, "env").lower()
    assert sandbox.run(fetch(f"http://{ADDRESS}:{hosts.http.port}/hello")).exit_code == 1


def test_the_published_sdk_picks_a_profile_by_label(harness, hosts):
    sandbox = harness.sandbox(labels={"agentfense.network": "build"})
    assert output(sandbox, fetch(f"http://packages.test:{hosts.http.port}/hello")) == "hello\n"
    assert sandbox.session().exec(fetch(f"http://{ADDRESS}:{hosts.http.port}/hello")).stdout == "hello\n"
    with pytest.raises(agentfense.PermissionDeniedError, match=r"add nowhere\.test to allow"):
        sandbox.run(fetch("https://nowhere.test/"))
    with pytest.raises(agentfense.InvalidConfigurationError, match=r"(?s)no network profile 'biuld'.*build"):
        harness.sandbox(labels={"agentfense.network": "biuld"})


@pytest.mark.any_image
def test_an_image_needs_no_helper(online, hosts):
    tool = "if command -v wget >/dev/null; then wget -qO- $url; else " + fetch("'$url'") + "; fi"
    assert output(online(), tool, env={"url": f"http://packages.test:{hosts.http.port}/hello"}) == "hello\n"


def test_there_is_no_way_around_the_proxy(online, hosts):
    result = online().run(
        "unset http_proxy HTTP_PROXY; " + fetch(f"http://{ADDRESS}:{hosts.http.port}/hello")
    )
    assert "Connection refused" in result.stderr and hosts.http.seen == []


def test_servers_inside_are_reached_directly(online):
    sandbox = online(files={"page": "inside"})
    sandbox.start_command("python3 -m http.server 8000")
    for host in ("localhost", "127.0.0.1"):
        wait_until(lambda host=host: sandbox.run(fetch(f"http://{host}:8000/page")).stdout == "inside")


@pytest.fixture(scope="module")
def published(all_hosts, tmp_path_factory):
    """A wheel, an npm package and a git repository."""
    files, work = all_hosts.files, tmp_path_factory.mktemp("repository")
    (files / "simple/demo").mkdir(parents=True)
    with zipfile.ZipFile(files / "simple/demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "print('from the wheel')")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr(
            "demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("demo-1.dist-info/RECORD", "")
    package = {"name": "demo", "version": "1.0.0"}
    with tarfile.open(files / "demo.tgz", "w:gz") as archive:
        for name, text in (("package.json", json.dumps(package)), ("index.js", "console.log('from npm')")):
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    for scheme in ("http", "https"):
        dist = {"tarball": f"{scheme}://packages.test:{getattr(all_hosts, scheme).port}/demo.tgz"}
        index = {
            "name": "demo",
            "dist-tags": {"latest": "1.0.0"},
            "versions": {"1.0.0": package | {"dist": dist}},
        }
        (files / scheme).mkdir()
        (files / scheme / "demo").write_text(json.dumps(index))
    script = "git init -q; echo from git > f; git add f; git -c user.name=t -c user.email=t@t commit -qm m; "
    script += f"git clone -q --bare . {files}/r.git; git -C {files}/r.git update-server-info"
    subprocess.run(["sh", "-ec", script], cwd=work, check=True, capture_output=True)


@pytest.mark.parametrize("scheme", ["http", pytest.param("https", marks=host_tools)])
@pytest.mark.parametrize(
    ("command", "printed"),
    [
        pytest.param("curl -fsS $site/hello", "hello", marks=host_tools),
        (fetch("'$site'/hello"), "hello"),
        ("git clone -q $site/r.git && cat r/f", "from git"),
        (
            "python3 -m pip -q --disable-pip-version-check install -i $site/simple demo "
            "$([ $scheme = https ] || echo --trusted-host packages.test) && python3 -m demo",
            "from the wheel",
        ),
        pytest.param(
            "npm install -s --no-audit --no-update-notifier --registry $site/$scheme demo && node -r demo -e 0",
            "from npm",
            marks=host_tools,
        ),
    ],
)
def test_real_tools_need_no_set_up(online, hosts, published, scheme, command, printed):
    site = f"{scheme}://packages.test:{getattr(hosts, scheme).port}"
    assert output(online(), command, env={"site": site, "scheme": scheme}) == f"{printed}\n"


def test_requests_pass_unchanged(online, hosts):
    site, headers = (
        f"packages.test:{hosts.http.port}",
        "x-lOwEr: 1\r\nTwice: a\r\nTwice: b\r\nContent-Length: 2",
    )
    request = f"POST http://{site}/echo/../a%2Fb//c?x=%20&y HTTP/1.1\r\nHost: other.test\r\n{headers}\r\n"
    answer = raw(online(), request + "Proxy-Connection: keep-alive\r\n\r\nhi").stdout
    assert json.loads(answer.partition("\r\n\r\n")[2]) == [
        "POST /echo/../a%2Fb//c?x=%20&y HTTP/1.1",
        [["Host", site], *(line.split(": ") for line in headers.split("\r\n"))],
        hashlib.sha256(b"hi").hexdigest(),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_random_bodies_arrive_whole_and_in_order_on_one_connection(online, hosts, seed):
    rng, requests, expected = random.Random(seed), b"", []
    for _ in range(12):
        body = rng.randbytes(rng.choice([0, 1, 1000, 65_536, 70_000, 900_000]))
        host = rng.choice(["packages.test", "a.cdn.test"])
        head = b"POST http://%s:%d/echo HTTP/1.1\r\nHost: x\r\n" % (host.encode(), hosts.http.port)
        chunked = (
            b"Transfer-Encoding: chunked\r\n\r\n"
            + b"%x\r\n%s\r\n" % (len(body), body) * bool(body)
            + b"0\r\n\r\n"
        )
        requests += head + rng.choice([chunked, b"Content-Length: %d\r\n\r\n%s" % (len(body), body)])
        expected.append(hashlib.sha256(body).hexdigest())
    answers = raw(online(), requests).stdout.split("HTTP/1.1 200 OK")[1:]
    assert [json.loads(each.partition("\r\n\r\n")[2])[2] for each in answers] == expected


@host_tools
def test_every_kind_of_answer(online, hosts):
    sandbox, data = online(), random.Random(1).randbytes(5 << 20)
    (hosts.files / "large").write_bytes(data)
    env = {
        "site": f"http://packages.test:{hosts.http.port}",
        "tls": f"https://packages.test:{hosts.https.port}",
    }
    for version in ("--http1.1", "--http1.0"):
        assert (
            output(sandbox, f"curl -fsS {version} $site/{{chunked,until-close,hello}}", env=env)
            == "abcabchello\n"
        )
    assert output(sandbox, "curl -fsSI $site/{large,hello} | grep -ci ^content-length", env=env) == "2\n"
    assert sandbox.run("curl -fsS $site/short", env=env).exit_code == 18
    assert sandbox.run("curl -fsS $site/large $tls/large", env=env).stdout_bytes == data * 2
    uploaded = sandbox.run(
        "curl -fsS -H 'Expect: 100-continue' --data-binary @- $site/echo", env=env, stdin=data
    )
    assert hashlib.sha256(data).hexdigest() in uploaded.stdout
    early = "head -c 50M /dev/zero > /tmp/big; curl -s -m 10 -w %{http_code} -T /tmp/big $site/x"
    assert sandbox.run(early, env=env).stdout == "401"
    upgrade = (
        f"GET {env['site']}/upgrade HTTP/1.1\r\nHost: x\r\nUpgrade: x\r\nConnection: upgrade\r\n\r\nthere\n"
    )
    assert raw(sandbox, upgrade).stdout.endswith("hello there\n")


def test_what_is_no_proxy_request_gets_a_clear_answer(online, hosts):
    sandbox, url = online(), f"http://packages.test:{hosts.http.port}"
    for request in (
        "\x16\x03\x01 junk\r\n\r\n",
        "GET /hello HTTP/1.1\r\nHost: packages.test\r\n\r\n",
        f"GET {url}@nowhere.test/ HTTP/1.1\r\nHost: x\r\n\r\n",
        f"POST {url}/echo HTTP/1.1\r\nHost: x\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        f"GET {url}/ HTTP/1.1\r\nHost: x\r\nLong: {'x' * 300_000}\r\n\r\n",
        tunnel_to(f"2130706434:{hosts.http.port}"),
    ):
        assert raw(sandbox, request).stdout.startswith("HTTP/1.1 400 "), request[:80]
    assert hosts.http.seen == []


def test_a_failure_after_a_refusal_is_a_typed_error(online):
    command = f"echo before; {fetch('https://nowhere.test/')} || exit 7"
    error = refusal(af.NetworkTargetDeniedError, online().run, command)
    assert isinstance(error, af.PermissionDeniedError)
    assert (error.host, error.port, error.exit_code, error.stdout) == ("nowhere.test", 443, 7, "before\n")
    assert "403" in error.stderr and "add nowhere.test to allow" in error.hint
    assert online(labels=RESULTS_ONLY).run(command).denials == error.result.denials


def test_refusals_and_traffic_are_recorded_even_on_success(online, hosts):
    sandbox, site = online(), f"packages.test:{hosts.http.port}"
    result = sandbox.run(f"{fetch('http://nowhere.test:81/')}; {fetch(f'http://{site}/hello')}")
    assert [(each.operation, each.path) for each in result.denials] == [("connect", "nowhere.test:81")]
    assert result.success and sandbox.run("false").denials == []

    def events(kind):
        return [event.details for event in sandbox.client.audit(sandbox.id) if event.kind == kind]

    assert [each["path"] for each in events("denial")] == ["nowhere.test:81"]
    (connection,) = wait_until(lambda: events("connection"))
    assert (connection["target"], connection["address"]) == (site, ADDRESS)
    assert 50 < int(connection["sent"]) < int(connection["received"]) < 500


def test_a_refusal_belongs_to_the_command_that_caused_it(online):
    sandbox = online()
    bystander = sandbox.start_command("until [ -e /tmp/done ]; do sleep 0.02; done; exit 3")
    refusal(af.NetworkTargetDeniedError, sandbox.run, fetch("http://nowhere.test/"))
    sandbox.run("touch /tmp/done")
    assert (bystander.wait().exit_code, bystander.wait().denials) == (3, [])


def test_a_private_address_needs_an_entry_of_its_own(online, hosts):
    port = hosts.http.port
    error = refusal(af.NetworkTargetDeniedError, online().run, fetch(f"http://inner.cdn.test:{port}/"))
    assert f"add 127.0.0.3:{port} to allow" in error.hint
    everywhere = online("open")
    for host in ("packages.test", ADDRESS, f"[::ffff:{ADDRESS}]", "0.0.0.0", "[::1]"):
        result = raw(everywhere, tunnel_to(f"{host}:{port}"))
        assert result.stdout.startswith("HTTP/1.1 403 ") and len(result.denials) == 1, host
    assert hosts.http.seen == []


def test_no_profile_reaches_the_servers_own_ports(harness, online):
    sandbox = online("host")
    for address in (harness.server.endpoint, harness.server.rest):
        for host in ("127.0.0.1", "self.test", "127.9.9.9", "0.0.0.0", "[::1]", "[::ffff:127.0.0.1]"):
            result = raw(sandbox, tunnel_to(f"{host}:{address.rpartition(':')[2]}"))
            assert [each.reason for each in result.denials] == ["it is a port of this server"], host


def test_another_server_on_the_host_does_not_take_a_sandbox_for_root(online, server):
    request = f"GET http://{server.rest}/v1/codebases HTTP/1.1\r\nHost: x\r\n\r\n"
    assert "uid 60900 may not use this server" in raw(online("host"), request).stdout


def test_a_route_goes_through_its_proxy(online, hosts):
    sandbox, port = online("routed"), hosts.http.port
    assert f"GET http://a.far.test:{port}/echo" in output(sandbox, fetch(f"http://a.far.test:{port}/echo"))
    inner = "GET /hello HTTP/1.0\r\n\r\n"
    assert raw(sandbox, tunnel_to(f"packages.test:{port}") + inner).stdout.endswith("hello\n")
    assert output(sandbox, fetch(f"http://api.test:{hosts.https.port}/hello")) == "hello\n"
    assert raw(sandbox, tunnel_to(f"inner.cdn.test:{port}")).denials
    assert raw(sandbox, f"TRACE http://a.far.test:{port}/ HTTP/1.1\r\nHost: x\r\n\r\n").denials
    login = "Basic " + base64.b64encode(b"user:p@ss").decode()
    assert [headers["Proxy-Authorization"] for _, headers in hosts.upstream.seen] == [login] * 3
    assert SECRET not in str(hosts.upstream.seen) and login not in str(hosts.http.seen + hosts.https.seen)


def test_a_route_never_falls_back(online, hosts):
    sandbox, site = online("cut-off"), f"packages.test:{hosts.http.port}"
    for request in (tunnel_to(site), f"GET http://{site}/hello HTTP/1.1\r\nHost: x\r\n\r\n"):
        assert "through the upstream proxy" in raw(sandbox, request).stdout
    assert hosts.http.seen == []


def test_a_credential_is_added_outside_the_sandbox(harness, online, hosts):
    sandbox, site = online(), f"api.test:{hosts.https.port}"
    rest = "/hello HTTP/1.1\r\nHost: other.test\r\nauthorization: mine\r\n\r\n"
    for request in (f"GET http://{site}{rest}", f"{tunnel_to(site)}GET {rest}"):
        assert raw(sandbox, request).stdout.endswith("hello\n")
    assert [headers for _, headers in hosts.https.seen] == [
        {"Host": site, "Authorization": f"Bearer {SECRET}"}
    ] * 2
    output(sandbox, fetch(f"http://packages.test:{hosts.http.port}/hello"))
    inside = sandbox.run(f"env; cat /proc/*/environ; grep -rs {SECRET[:6]} /etc /tmp /run ~").stdout
    assert SECRET not in f"{inside}{hosts.http.seen}{list(sandbox.client.audit())}{harness.server.log()}"


def test_a_credential_goes_only_over_verified_tls_to_its_host(online, hosts):
    sandbox = online()
    for line, answer in (
        (f"GET http://wrong-name.test:{hosts.https.port}/hello", "certificate verify failed"),
        (f"GET http://api.test:{hosts.http.port}/hello", "502"),
        (f"TRACE http://api.test:{hosts.https.port}/", "403"),
        (f"{tunnel_to(f'api.test:{hosts.https.port}')}GET @other.test/", "400"),
    ):
        assert answer in raw(sandbox, f"{line} HTTP/1.1\r\nHost: x\r\n\r\n").stdout, line
    assert SECRET not in str(hosts.https.seen + hosts.http.seen)


@host_tools
def test_a_tunnel_to_a_host_with_a_credential_stays_the_sandboxs_own(online, hosts):
    assert output(online(), f"curl -fsS https://api.test:{hosts.https.port}/hello") == "hello\n"
    assert SECRET not in str(hosts.https.seen)


def test_a_tenant_can_be_limited_to_some_profiles(harness):
    client = af.SandboxClient(
        harness.server.endpoint, af.Credentials(new_token(harness.server, "acme"), tls=False)
    )
    codebase = client.create_codebase("a", "b").id
    assert client.create_sandbox(codebase, network="open").network == "open"
    assert refusal(af.AccessDeniedError, client.create_sandbox, codebase, network="build").examples == (
        "none",
        "open",
    )


def test_a_flood_of_connections_is_bounded_and_ends_with_its_sandbox(harness, online, hosts):
    flood = f"""import socket, time
held = [socket.create_connection(("127.0.0.1", 61080)) for _ in range(400)]
for each in held: each.sendall(b"GET http://packages.test:{hosts.http.port}/hang HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n")
print("open", flush=True); time.sleep(600)"""
    sandbox, server = online(), psutil.Process(harness.server.process.pid)
    threads = server.num_threads()
    assert sandbox.start_command(f"python3 -c {shlex.quote(flood)}").read_output(30).stdout
    wait_until(lambda: len(hosts.http.seen) == 256)
    other, hello = online(), fetch(f"http://packages.test:{hosts.http.port}/hello")
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: output(other, hello), range(4))) == {"hello\n"}
    assert len(hosts.http.seen) == 260
    sandbox.stop()
    wait_until(lambda: server.num_threads() < threads + 30)
