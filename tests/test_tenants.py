import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import agentfense_client as af
from agentfense_proto.methods import METHODS
from agentfense_server.access.principal import SCOPE_OF_METHOD
from tests.callers import http_status, new_token
from tests.harness import error_of
from tests.server_process import CHECKOUT


def naming(message, ids):
    """Fills in every field that names an object, at any depth."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ids:
            setattr(message, field.name, ids[field.name])
        elif (
            field.message_type
            and field.message_type.fields_by_name.keys() & ids.keys()
            and not field.is_repeated
        ):
            naming(getattr(message, field.name), ids)
    return message


def answer(harness, name, ids, token):
    method = METHODS[name]
    request = naming(GetMessageClass(method.input_type)(), ids)
    try:
        response = harness.method(name)(
            iter([request]) if method.client_streaming else request,
            metadata=[("authorization", f"Bearer {token}")],
        )
        return str(list(response) if method.server_streaming else response)
    except grpc.RpcError as failure:
        return error_of(failure)


@pytest.fixture
def theirs(harness):
    credentials = af.Credentials(new_token(harness.server, "victim"), tls=False)
    sandbox = af.Sandbox.from_local(
        CHECKOUT / "examples/shop", "development", endpoint=harness.server.endpoint, secure=credentials
    )
    session, command = sandbox.session(), sandbox.start_command("sleep 600")
    ids = {
        "codebase_id": sandbox.codebase_id,
        "sandbox_id": sandbox.id,
        "of_sandbox": sandbox.id,
        "session_id": session.id,
    }
    yield ids | {"command_id": command.id}
    assert session.exec("cat prices.py").stdout == (CHECKOUT / "examples/shop/prices.py").read_text()
    assert not command.read_output().has_ended and len(sandbox.client.list_sandboxes()) == 1


def test_no_method_shows_or_touches_another_tenants_objects(harness, theirs):
    token = new_token(harness.server, "intruder", "--scopes", ",".join(set(SCOPE_OF_METHOD.values())))
    absent = {field: f"{value[:-4]}xxxx" for field, value in theirs.items()}
    for name, method in METHODS.items():
        id_fields = {field.name for field in method.input_type.fields if field.name.endswith("_id")}
        assert id_fields <= {*theirs, "owner_id", "kept_version_id", "after_id", "snapshot_id"}, (
            f"{name} names a new kind of object"
        )
        outcome, for_nothing = (answer(harness, name, ids, token) for ids in (theirs, absent))
        if str(naming(GetMessageClass(method.input_type)(), theirs)) and name != "ReadAudit":
            assert outcome.code == for_nothing.code and outcome.code.endswith("_not_found"), name
        else:
            assert not any(value in outcome for value in theirs.values()), name
        assert not any(value in str(answer(harness, name, {}, token)) for value in theirs.values()), name


def test_every_method_needs_its_scope(harness, theirs):
    assert SCOPE_OF_METHOD.keys() == METHODS.keys()
    scopes = set(SCOPE_OF_METHOD.values())
    lacking = {
        scope: new_token(harness.server, "victim", "--scopes", ",".join(scopes - {scope, "exec"}))
        for scope in scopes
    }
    for name, scope in SCOPE_OF_METHOD.items():
        assert answer(harness, name, theirs, lacking[scope]).code == "access_denied", name


def test_a_token_for_an_agent_cannot_go_around_the_rules(harness, theirs):
    credentials = af.Credentials(new_token(harness.server, "victim", "--scopes", "exec"), tls=False)
    sandbox = af.Sandbox.connect(theirs["sandbox_id"], harness.server.endpoint, credentials)
    assert sandbox.run("ls pr*").stdout == "prices.py\n"
    for around in (
        lambda: sandbox.client.download_file(sandbox.codebase_id, "secrets/token.txt"),
        lambda: sandbox.client.create_sandbox(sandbox.codebase_id),
    ):
        with pytest.raises(af.AccessDeniedError):
            around()


def test_tenants_have_their_own_idempotency_keys_and_rest_keeps_them_apart(harness, theirs):
    first, second = (new_token(harness.server, tenant) for tenant in ("one", "two"))
    made = [
        harness.method("CreateCodebase")(
            harness.request("CreateCodebase", idempotency_key="same"),
            metadata=[("authorization", f"Bearer {token}")],
        ).id
        for token in (first, first, second)
    ]
    assert made[0] == made[1] != made[2]
    url, bearer = (
        f"http://{harness.server.rest}/v1/codebases/{theirs['codebase_id']}",
        ["-H", f"Authorization: Bearer {first}"],
    )
    assert {
        http_status(url + path, *bearer, *more)
        for path, *more in ([""], ["/files/prices.py"], ["/files/prices.py", "-d", "x"])
    } == {404}
    assert http_status(f"http://{harness.server.rest}/metrics", *bearer) == 403
