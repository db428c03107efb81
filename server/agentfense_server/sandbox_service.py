"""Translates the calls of SandboxService."""

from collections.abc import Iterator

from grpc import ServicerContext

from agentfense_policies.policy_files import Presets
from agentfense_proto import common_pb2
from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.errors import SessionClosedError
from agentfense_server import requests
from agentfense_server.command_call import CommandCall
from agentfense_server.config import Config
from agentfense_server.paging import page
from agentfense_server.sandbox import OpenedSession
from agentfense_server.sandboxes import Sandboxes


class SandboxService:
    descriptor = pb.DESCRIPTOR.services_by_name["SandboxService"]

    def __init__(self, sandboxes: Sandboxes, config: Config, presets: Presets) -> None:
        self._sandboxes, self._config, self._presets = sandboxes, config, presets

    def CreateSandbox(self, request: pb.CreateSandboxRequest, _: ServicerContext) -> pb.Sandbox:
        return self._sandboxes.create(requests.new_sandbox(request, self._config, self._presets)).record()

    def GetSandbox(self, request: pb.GetSandboxRequest, _: ServicerContext) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).record()

    def ListSandboxes(self, request: pb.ListSandboxesRequest, _: ServicerContext) -> pb.ListSandboxesResponse:
        matching = (each for each in self._sandboxes.all() if request.codebase_id in ("", each.codebase.id))
        found, token = page(matching, lambda each: each.number, request.page_size, request.page_token)
        return pb.ListSandboxesResponse(sandboxes=(each.record() for each in found), next_page_token=token)

    def StartSandbox(self, request: pb.StartSandboxRequest, _: ServicerContext) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).start()

    def StopSandbox(self, request: pb.StopSandboxRequest, _: ServicerContext) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).stop()

    def DestroySandbox(self, request: pb.DestroySandboxRequest, _: ServicerContext) -> common_pb2.Empty:
        self._sandboxes.destroy(self._sandboxes.get(request.sandbox_id))
        return common_pb2.Empty()

    def Exec(self, request: pb.ExecRequest, context: ServicerContext) -> pb.ExecResult:
        return self._command(request, context).result()

    def ExecStream(self, request: pb.ExecRequest, context: ServicerContext) -> Iterator[pb.ExecOutput]:
        return self._command(request, context).stream()

    def CreateSession(self, request: pb.CreateSessionRequest, _: ServicerContext) -> pb.Session:
        shell, env = requests.text_without_nul("shell", request.shell), requests.environment(request.env)
        return _session_message(
            self._sandboxes.open_session(self._sandboxes.get(request.sandbox_id), shell, env)
        )

    def GetSession(self, request: pb.GetSessionRequest, _: ServicerContext) -> pb.Session:
        return _session_message(self._sandboxes.session(request.session_id))

    def ListSessions(self, request: pb.ListSessionsRequest, _: ServicerContext) -> pb.ListSessionsResponse:
        sessions = self._sandboxes.open_sessions(self._sandboxes.get(request.sandbox_id))
        return pb.ListSessionsResponse(sessions=map(_session_message, sessions))

    def DestroySession(self, request: pb.DestroySessionRequest, _: ServicerContext) -> common_pb2.Empty:
        self._sandboxes.session(request.session_id).session.close()
        return common_pb2.Empty()

    def SessionExec(self, request: pb.SessionExecRequest, context: ServicerContext) -> pb.ExecResult:
        return self._session_command(request, context).result()

    def SessionExecStream(
        self, request: pb.SessionExecRequest, context: ServicerContext
    ) -> Iterator[pb.ExecOutput]:
        return self._session_command(request, context).stream()

    def _command(self, request: pb.ExecRequest, context: ServicerContext) -> CommandCall:
        sandbox = self._sandboxes.get(request.sandbox_id)
        command = requests.command(request, self._config)
        return CommandCall(sandbox, command.text, lambda live: live.run(command), context, self._config)

    def _session_command(self, request: pb.SessionExecRequest, context: ServicerContext) -> CommandCall:
        opened = self._sandboxes.session(request.session_id)
        session = opened.session
        if session.closed_at() is not None:
            raise SessionClosedError(session_id=session.id)
        text = requests.text_without_nul("command", request.command)
        timeout = requests.timeout(request.timeout, self._config)
        return CommandCall(
            opened.sandbox, text, lambda _: session.run(text, timeout), context, self._config, session.id
        )


def _session_message(opened: OpenedSession) -> pb.Session:
    closed_ns = opened.session.closed_at()
    status = common_pb2.SESSION_STATUS_ACTIVE if closed_ns is None else common_pb2.SESSION_STATUS_CLOSED
    message = pb.Session(
        id=opened.session.id, sandbox_id=opened.sandbox.id, status=status, shell=opened.shell
    )
    message.created_at.FromNanoseconds(opened.created_ns)
    if closed_ns is not None:
        message.closed_at.FromNanoseconds(closed_ns)
    return message
