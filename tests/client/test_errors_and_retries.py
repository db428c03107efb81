import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc
import pytest
from grpc_status import rpc_status

import agentfense_client as af
from agentfense_proto.error_wire import to_status
from agentfense_proto.errors import ERRORS_BY_CODE
from tests.harness import output
from tests.server_process import wait_until

ONCE = af.RetryPolicy(attempts=1)
EAGER = af.RetryPolicy(attempts=30, backoff_seconds=0.02, max_backoff_seconds=0.2, codes=set(ERRORS_BY_CODE))


@contextmanager
def failing_with(status):
    """A server on which every call fails with that status."""

    class Handler(grpc.GenericRpcHandler):
        def service(self, _):
            return grpc.unary_stream_rpc_method_handler(
                lambda _, call: call.abort_with_status(rpc_status.to_status(status))
            )

    server = grpc.server(ThreadPoolExecutor(1), handlers=[Handler()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield f"127.0.0.1:{port}"
    server.stop(0).wait()


@pytest.mark.parametrize("kind", ERRORS_BY_CODE.values())
def test_each_class_round_trips_over_a_connection(classes, kind):
    attributes = {name: cast("7") for name, cast in kind.attribute_types().items()}
    sent = kind(examples=["one", "two"], **attributes)
    with failing_with(to_status(sent)) as endpoint, classes[1](endpoint, retry=ONCE) as client:
        for call in (lambda: client.get_sandbox("x"), lambda: list(client.stream("x", "true"))):
            with pytest.raises(kind) as caught:
                call()
            for received in (caught.value, pickle.loads(pickle.dumps(caught.value))):
                assert (type(received), vars(received), str(received)) == (kind, vars(sent), str(sent))
    assert getattr(af, kind.__name__) is getattr(af.exceptions, kind.__name__) is kind


def test_an_unknown_code_falls_back_to_its_parent(monkeypatch):
    monkeypatch.setattr("agentfense_proto.errors.ERRORS_BY_CODE", {})

    class FromTheFuture(af.SessionClosedError):
        code = "session_migrated"
        retryable = True
        destination: str = ""

    with (
        failing_with(to_status(FromTheFuture("s1", destination="x"))) as endpoint,
        pytest.raises(af.SandboxError) as caught,
    ):
        af.SandboxClient(endpoint).get_session("s1")
    error = caught.value
    assert (type(error), error.code, error.retryable, error.session_id) == (
        af.SessionClosedError,
        "session_migrated",
        True,
        "s1",
    )


def test_the_order_of_an_errors_text():
    error = af.SandboxError("Cause", "More", hint="Fix", examples=["a"], commands=["b"])
    assert str(error) == "Cause\nMore\nSuggested fix: Fix\nValid examples:\n  a\nRecovery commands:\n  b"
    assert af.SandboxNotRunningError("a; rm -rf", "stopped").commands == ("agentfense start 'a; rm -rf'",)


def test_an_unexpected_failure_gives_only_a_request_id(own_server):
    server = own_server()
    with af.SandboxClient(server.endpoint) as client:
        codebase = client.create_codebase("n", "o")
        client.upload_file(codebase.id, "a", b"1")
        next((server.data / "codebases" / codebase.id).iterdir()).unlink()
        with pytest.raises(af.SandboxError) as caught:
            client.download_file(codebase.id, "a")
    error = caught.value
    assert (error.code, error.category, error.grpc_code) == ("internal", "internal", 13)
    assert (
        error.request_id in str(error)
        and f"DownloadFile failed request_id={error.request_id}" in server.log()
    )
    assert "/" not in str(error) + str(vars(error)) and "Traceback" not in str(error)
    server.stop(log_is_clean=False)


class Proxy:
    """Passes connections on, and can lose an answer or be absent."""

    def __init__(self, endpoint):
        self.target = ("127.0.0.1", int(endpoint.rpartition(":")[2]))
        self.listener = socket.socket()
        self.listener.bind(("127.0.0.1", 0))
        self.endpoint = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.cut_at_answer = self.cut_at_request = None
        self.cuts = 0

    def listen(self):
        self.listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.target)
                for ends in ((near, far, "cut_at_request"), (far, near, "cut_at_answer")):
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink, trigger):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if (mark := getattr(self, trigger)) and mark in data:
                    setattr(self, trigger, None)
                    self.cuts += 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


@pytest.fixture
def proxy(harness):
    made = Proxy(harness.server.endpoint)
    yield made
    with suppress(OSError):
        made.listener.shutdown(socket.SHUT_RDWR)
    made.listener.close()


def test_a_create_whose_answer_is_lost_makes_one_object(classes, harness, proxy):
    proxy.listen()
    with classes[1](proxy.endpoint, retry=EAGER) as client:
        proxy.cut_at_answer = b"cb_"
        codebase = client.create_codebase("n", "o")
        proxy.cut_at_answer = b"sb_"
        sandbox = client.start_sandbox(client.create_sandbox(codebase.id).id)
        proxy.cut_at_answer = b"sess_"
        client.create_session(sandbox.id)
        assert proxy.cuts == 3
        assert [
            len(each)
            for each in (client.list_codebases(), client.list_sandboxes(), client.list_sessions(sandbox.id))
        ] == [1] * 3


@pytest.mark.parametrize("how", ["exec", "stream", "session"])
def test_a_command_that_may_have_started_is_never_repeated(classes, sandbox, proxy, how):
    proxy.listen()
    with classes[1](proxy.endpoint, retry=EAGER) as client:
        session = client.session(sandbox.id)
        run = {
            "exec": lambda text, timeout=None: client.exec(sandbox.id, text, timeout=timeout),
            "stream": lambda text, timeout=None: list(client.stream(sandbox.id, text, timeout=timeout)),
            "session": session.exec,
        }[how]
        with pytest.raises(af.CommandTimeoutError):
            run("echo ran >> /tmp/log; sleep 9", 0.2)
        proxy.cut_at_answer = b"lost"
        with pytest.raises(af.ConnectionError):
            run("echo ran >> /tmp/log; echo lost")
    assert output(sandbox, "cat /tmp/log") == "ran\nran\n"


def test_a_command_that_was_never_sent_is_tried_again(classes, sandbox, proxy):
    threading.Timer(0.3, proxy.listen).start()
    with classes[1](proxy.endpoint, retry=EAGER) as client:
        assert (
            client.exec(sandbox.id, "echo ran | tee -a /tmp/log").stdout
            == output(sandbox, "cat /tmp/log")
            == "ran\n"
        )


def test_a_broken_upload_is_an_upload_error_and_can_be_retried(classes, harness, proxy):
    proxy.listen()
    codebase, content = harness.codebase({"f": "old"}), bytes(300_000) + b"cut here" * 50_000
    proxy.cut_at_request = b"cut here"
    with classes[1](proxy.endpoint, retry=ONCE) as client, pytest.raises(af.UploadError) as caught:
        client.upload_file(codebase.id, "f", content)
    assert (caught.value.code, caught.value.file_path, caught.value.codebase_id) == (
        "upload_interrupted",
        "f",
        codebase.id,
    )
    assert harness.files(codebase.id) == {"f": "old"}
    proxy.cut_at_request = b"cut here"
    with classes[1](proxy.endpoint, retry=EAGER) as client:
        assert client.upload_file(codebase.id, "f", content).size == len(content)
    assert proxy.cuts == 2


def test_a_busy_session_is_tried_again(harness, sandbox):
    with af.SandboxClient(harness.server.endpoint, retry=EAGER) as client, ThreadPoolExecutor() as pool:
        session = client.session(sandbox.id)
        pool.submit(session.exec, "touch /tmp/busy; sleep 0.5")
        wait_until(lambda: output(sandbox, "ls /tmp"))
        assert session.exec("echo mine", 0.2).stdout == "mine\n"


def test_attempts_pauses_and_codes(proxy):
    policy = af.RetryPolicy(attempts=4, backoff_seconds=1, multiplier=3, max_backoff_seconds=5)
    pauses = [policy.pause_after(attempt, af.ConnectionError("x")) for attempt in (1, 2, 3, 4)]
    assert pauses == [
        pytest.approx(0.9, abs=0.1),
        pytest.approx(2.7, abs=0.3),
        pytest.approx(4.5, abs=0.5),
        None,
    ]
    assert policy.pause_after(1, af.SandboxNotFoundError("x")) is None
    started = time.monotonic()
    with pytest.raises(af.ConnectionError):
        af.SandboxClient(
            proxy.endpoint, retry=af.RetryPolicy(attempts=3, backoff_seconds=0.1)
        ).list_sandboxes()
    assert time.monotonic() - started >= 0.24
    with pytest.raises(af.InvalidConfigurationError, match="conection"):
        af.RetryPolicy(codes={"conection_failed"})
