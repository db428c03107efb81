"""Each feature through each interface that has it, on both runtimes, at the usual size and at ten times it."""

import http.client
import json
import os
import statistics
import subprocess
from dataclasses import dataclass

import agentfense

import agentfense_client as af
from bench.review import made_up_tree
from bench.setting import CLI, one_shot_bwrap
from bench.timing import seconds, tail
from tests.docker_engine import IMAGES

HEADER = (
    "| feature | runtime | size | published SDK | our client | REST | command line |\n" + "| --- " * 7 + "|"
)
RULES = [{"pattern": "/p0/m0/f0.py", "permission": "read", "ask": "write"}]


@dataclass
class Cells:
    cells: list
    is_missed = False

    def __str__(self):
        return f"| {' | '.join(self.cells)} |"


def rows(setting):
    trees = {scale: made_up_tree(setting.new_folder(), 3000 * scale) for scale in (1, 10)}
    with setting.engine() as engine, setting.server({"runtime": {"docker": {"host": engine.host}}}) as server:
        lines = []
        for runtime, image in (("bwrap", None), ("docker", IMAGES["debian"])):
            for scale, tree in trees.items():
                sandbox = af.Sandbox.from_local(
                    tree, "development", RULES, runtime, image, endpoint=server.endpoint, isolated=True
                )
                for number, (name, prepare, *ways) in enumerate(_features(setting, server, sandbox, scale)):
                    cells = [
                        _cell(sandbox, prepare, way, 15 if runtime == "bwrap" and way is not ways[-1] else 5)
                        for way in ways
                    ]
                    lines.append((number, Cells([name, runtime, f"{scale}x", *cells])))
        yield from (line for _, line in sorted(lines, key=lambda each: each[0]))


def _cell(sandbox, prepare, work, turns):
    """The ratio to a one-shot bwrap, and the p99 in ms."""
    if work is None:
        return ""
    times, baseline = [], []
    for _ in range(turns + 1):
        sandbox.run(prepare, raise_on_error=True)
        baseline.append(one_shot_bwrap())
        times.append(seconds(work))
        for other in sandbox.client.list_sandboxes(sandbox.codebase_id)[1:]:
            sandbox.client.destroy_sandbox(other.id)
    return f"{statistics.median(times[1:]) / statistics.median(baseline):.1f}x ({tail(times[1:]) * 1000:.0f})"


def _features(setting, server, sandbox, scale):
    sdk, ours, connection = (
        agentfense.SandboxClient(server.endpoint),
        sandbox.client,
        http.client.HTTPConnection(server.rest),
    )
    name, codebase, info = sandbox.id, sandbox.codebase_id, sandbox.info
    own, stored = f"sandboxes/{name}", f"codebases/{codebase}/files"

    def rest(verb, path, body=None):
        connection.request(verb, f"/v1/{path}", json.dumps(body) if isinstance(body, dict) else body)
        answer = (response := connection.getresponse()).read()
        assert response.status == 200, answer
        return json.loads(answer) if verb == "POST" else answer

    def cli(*arguments):
        command = [CLI, "--endpoint", server.endpoint, *arguments]
        return lambda: subprocess.run(
            command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
        )

    say = f"head -c {10_000 * scale} /dev/zero | tr '\\0' x"
    yield (
        "a command with 10 kB of output",
        "true",
        lambda: sdk.exec(name, say),
        lambda: sandbox.run(say),
        lambda: rest("POST", f"{own}/exec", {"command": say}),
        cli("exec", name, say),
    )
    session = sandbox.session()
    yield (
        "the same in a session",
        "true",
        lambda: sdk.session_exec(session.id, say),
        lambda: session.exec(say),
        lambda: rest("POST", f"sessions/{session.id}/exec", {"command": say}),
        None,
    )
    session.close()
    text = "x" * 10_000 * scale
    yield (
        "a command with 10 kB of input",
        "true",
        lambda: sdk.exec(name, "wc", text),
        lambda: sandbox.exec("wc", text),
        lambda: rest("POST", f"{own}/exec", {"command": "wc", "stdin": text}),
        None,
    )

    rules, where = agentfense.get_preset("development"), {"runtime": info.runtime, "image": info.image}
    request = {
        "codebase_id": codebase,
        "labels": {"agentfense.preset": "development"},
        "runtime": f"RUNTIME_TYPE_{info.runtime.upper()}",
        "image": info.image,
    }
    yield (
        "create and start, 3,000 files",
        "true",
        lambda: sdk.start_sandbox(
            sdk.create_sandbox(
                codebase, rules, **where | {"runtime": agentfense.RuntimeType(info.runtime)}
            ).id
        ),
        lambda: ours.start_sandbox(ours.create_sandbox(codebase, info.permissions, **where).id),
        lambda: rest("POST", f"sandboxes/{rest('POST', 'sandboxes', request)['id']}/start"),
        None if info.image else cli("create", codebase),
    )
    edit = f"for n in $(seq {10 * scale}); do echo $RANDOM >> p1/m$((n % 50))/f$((n / 50)).py; done"
    for feature, verb, path in (
        ("diff", "GET", "diff"),
        ("discard", "POST", "discard"),
        ("commit", "POST", "commit"),
        ("snapshot", "POST", "snapshots"),
        ("fork", "POST", "fork"),
    ):
        yield (
            f"{feature}, 10 edits",
            edit,
            None,
            getattr(sandbox, feature),
            lambda verb=verb, path=path: rest(verb, f"{own}/{path}"),
            cli(feature, name),
        )
    grant = {"command": "true", "write": ["p0/m0/f0.py"]}
    yield (
        "a grant and its command",
        "true",
        None,
        lambda: sandbox.run("true", grant=sandbox.grant(**grant)),
        lambda: rest(
            "POST", f"{own}/exec", {"command": "true", "grant": rest("POST", f"{own}/grants", grant)["token"]}
        ),
        None,
    )
    if info.image:  # No runtime has a part in the rest.
        return
    (file := setting.new_path()).write_bytes(data := os.urandom(100_000 * scale))
    yield (
        "write 100 kB",
        "true",
        lambda: sdk.upload_file(codebase, "f", data),
        lambda: sandbox.write_file("f", data),
        lambda: rest("PUT", f"{stored}/f", data),
        cli("cp", file, f"{name}:f"),
    )
    yield (
        "read 100 kB",
        "true",
        lambda: sdk.download_file(codebase, "f"),
        lambda: sandbox.read_file_bytes("f"),
        lambda: rest("GET", f"{stored}/f"),
        cli("cp", f"{name}:f", file),
    )
    yield (
        "list 3,000 files",
        "true",
        lambda: sdk.list_files(codebase, recursive=True),
        lambda: sandbox.list_files(recursive=True),
        lambda: rest("GET", f"{stored}?recursive"),
        cli("codebase", "ls", "-r", codebase),
    )
