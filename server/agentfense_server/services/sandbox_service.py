"""Translates the calls of SandboxService."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from functools import partial

from grpc import RpcError

from agentfense_policies.policy_files import Presets
from agentfense_proto import common_pb2
from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.errors import SessionClosedError
from agentfense_runtimes.command import Command
from agentfense_runtimes.execution import Execution
from agentfense_runtimes.live_sandbox import LiveSandbox
from agentfense_server.commands.annex import granted_execution
from agentfense_server.commands.command_run import Begin, CommandRun, Output
from agentfense_server.commands.grants import Grants
from agentfense_server.config import Config
from agentfense_server.context import caller
from agentfense_server.identifiers import identifier
from agentfense_server.sandboxes import sandbox_requests
from agentfense_server.sandboxes.sandbox import OpenedSession, Sandbox
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services import requests
from agentfense_server.services.paging import page
from agentfense_server.serving.api import Call

_MAX_WAIT_SECONDS = 60


class SandboxService:
    descriptor = pb.DESCRIPTOR.services_by_name["SandboxService"]

    def __init__(self, sandboxes: Sandboxes, grants: Grants, config: Config, presets: Presets) -> None:
        self._grants = grants
        self._sandboxes, self._config, self._presets = sandboxes, config, presets

    def CreateSandbox(self, request: pb.CreateSandboxRequest, _: Call) -> pb.Sandbox:
        return self._sandboxes.create(
            sandbox_requests.new_sandbox(request, self._config, self._presets)
        ).record()

    def GetSandbox(self, request: pb.GetSandboxRequest, _: Call) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).record()

    def ListSandboxes(self, request: pb.ListSandboxesRequest, _: Call) -> pb.ListSandboxesResponse:
        matching = (
            each
            for each in self._sandboxes.all()
            if request.codebase_id in ("", each.codebase.id) and caller().sees(each.tenant)
        )
        found, token = page(matching, lambda each: each.number, request.page_size, request.page_token)
        return pb.ListSandboxesResponse(sandboxes=(each.record() for each in found), next_page_token=token)

    def StartSandbox(self, request: pb.StartSandboxRequest, _: Call) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).start()

    def StopSandbox(self, request: pb.StopSandboxRequest, _: Call) -> pb.Sandbox:
        return self._sandboxes.get(request.sandbox_id).stop()

    def DestroySandbox(self, request: pb.DestroySandboxRequest, _: Call) -> common_pb2.Empty:
        self._sandboxes.destroy(
            self._sandboxes.get(request.sandbox_id), discard_changes=request.discard_changes
        )
        return common_pb2.Empty()

    def Exec(self, request: pb.ExecRequest, context: Call) -> pb.ExecResult:
        return self._command(request, context).result()

    def ExecStream(self, request: pb.ExecRequest, context: Call) -> Iterator[Output]:
        return self._command(request, context).stream()

    def CreateSession(self, request: pb.CreateSessionRequest, _: Call) -> pb.Session:
        shell, env = requests.text_without_nul("shell", request.shell), requests.environment(request.env)
        sandbox = self._sandboxes.get(request.sandbox_id)
        session_id = identifier("sess", request.idempotency_key and sandbox.id + request.idempotency_key)
        return _session_message(self._sandboxes.open_session(sandbox, session_id, shell, env))

    def GetSession(self, request: pb.GetSessionRequest, _: Call) -> pb.Session:
        return _session_message(self._sandboxes.session(request.session_id))

    def ListSessions(self, request: pb.ListSessionsRequest, _: Call) -> pb.ListSessionsResponse:
        sessions = self._sandboxes.open_sessions(self._sandboxes.get(request.sandbox_id))
        return pb.ListSessionsResponse(sessions=map(_session_message, sessions))

    def DestroySession(self, request: pb.DestroySessionRequest, _: Call) -> common_pb2.Empty:
        self._sandboxes.session(request.session_id).session.close()
        return common_pb2.Empty()

    def SessionExec(self, request: pb.SessionExecRequest, context: Call) -> pb.ExecResult:
        return self._session_command(request, context).result()

    def SessionExecStream(self, request: pb.SessionExecRequest, context: Call) -> Iterator[Output]:
        return self._session_command(request, context).stream()

    def Interact(self, inputs: Iterator[pb.ExecInput], context: Call) -> Iterator[Output]:
        request = next(inputs, pb.ExecInput()).start
        request.exact.SetInParent()
        sandbox = self._sandboxes.get(request.sandbox_id)
        size = (request.terminal.rows, request.terminal.columns) if request.HasField("terminal") else None
        ended = threading.Event()
        command = requests.command(request, self._config, is_named=True)
        # No grant matches streamed input, so one with none is told apart.
        if size or not request.grant or not next(inputs, pb.ExecInput()).end_of_stdin:
            command = replace(command, stdin=_stdin(inputs, context, ended), terminal_size=size)
        run = self._direct(sandbox, request, command, context)
        try:
            with sandbox.commands.while_running(request.command_id, run):
                yield from run.stream(announce_start=True)
        finally:
            ended.set()

    def StartCommand(self, request: pb.ExecRequest, _: Call) -> common_pb2.Empty:
        request.exact.SetInParent()
        sandbox = self._sandboxes.get(request.sandbox_id)
        command = requests.command(request, self._config, is_named=True)
        run = self._direct(sandbox, request, command, None)
        sandbox.commands.start_in_background(request.command_id, run)
        return common_pb2.Empty()

    def ReadCommand(self, request: pb.ReadCommandRequest, _: Call) -> pb.ReadCommandResponse:
        background = self._sandboxes.get(request.sandbox_id).commands.background(request.command_id)
        seconds = requests.seconds("wait", request.wait, _MAX_WAIT_SECONDS)
        return background.read(request.offset, seconds, wait_for_end=request.wait_for_end)

    def ControlCommand(self, request: pb.ControlCommandRequest, _: Call) -> common_pb2.Empty:
        execution = self._sandboxes.get(request.sandbox_id).commands.execution(request.command_id)
        if request.HasField("resize"):
            execution.resize(request.resize.rows, request.resize.columns)
        else:
            execution.send_signal(requests.signal_number(request.signal))
        return common_pb2.Empty()

    def ListPresets(self, _: common_pb2.Empty, __: Call) -> pb.ListPresetsResponse:
        return pb.ListPresetsResponse(
            presets=[
                pb.Preset(
                    name=name, permissions=map(sandbox_requests.rule_message, self._presets.rules(name))
                )
                for name in self._presets.names()
            ]
        )

    def _command(self, request: pb.ExecRequest, context: Call) -> CommandRun:
        sandbox = self._sandboxes.get(request.sandbox_id)
        return self._direct(sandbox, request, requests.command(request, self._config), context)

    def _direct(
        self, sandbox: Sandbox, request: pb.ExecRequest, command: Command, context: Call | None
    ) -> CommandRun:
        def begin(live: LiveSandbox) -> AbstractContextManager[Execution]:
            if request.grant:
                spend = partial(self._grants.spend, sandbox, request.grant, command)
                return granted_execution(sandbox, command, spend)
            return closing(live.run(command))

        run = self._run(sandbox, request, begin, context)
        run.is_granted = bool(request.grant)
        return run

    def _session_command(self, request: pb.SessionExecRequest, context: Call) -> CommandRun:
        opened = self._sandboxes.session(request.session_id)
        session = opened.session
        if not session.is_open():
            raise SessionClosedError(session.id)
        text = requests.text_without_nul("command", request.command)
        timeout, measure = requests.timeout(request.timeout, self._config), request.HasField("exact")
        run = self._run(
            opened.sandbox, request, lambda _: closing(session.run(text, timeout, measure=measure)), context
        )
        run.session_id = session.id
        return run

    def _run(
        self,
        sandbox: Sandbox,
        request: pb.ExecRequest | pb.SessionExecRequest,
        begin: Begin,
        context: Call | None,
    ) -> CommandRun:
        on_denial = sandbox.labels.get(sandbox_requests.ON_DENIAL_LABEL, self._config.exec.on_denial)
        limit = requests.output_limit(request.exact) if request.HasField("exact") else None
        return CommandRun(sandbox, request.command, begin, context, on_denial == "error", limit)


def _stdin(inputs: Iterator[pb.ExecInput], context: Call, has_ended: threading.Event) -> Iterator[bytes]:
    with suppress(RpcError):
        for each in inputs:
            if each.end_of_stdin:
                return
            yield each.stdin
    # Input that broke off must not look complete, so its pipe stays open until the command is killed.
    context.cancel()
    has_ended.wait()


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
