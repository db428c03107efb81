"""Translates the calls of GrantService."""

from agentfense_proto import sandbox_pb2 as pb
from agentfense_server.commands.grants import LONGEST_SECONDS, Grants
from agentfense_server.config import Config
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services import requests
from agentfense_server.serving.api import Call


class GrantService:
    descriptor = pb.DESCRIPTOR.services_by_name["GrantService"]

    def __init__(self, sandboxes: Sandboxes, grants: Grants, config: Config) -> None:
        self._sandboxes, self._grants, self._config = sandboxes, grants, config

    def CreateGrant(self, request: pb.CreateGrantRequest, _: Call) -> pb.Grant:
        sandbox = self._sandboxes.get(request.sandbox_id)
        as_run = pb.ExecRequest(
            command=request.command, env=request.env, workdir=request.workdir, stdin_bytes=request.stdin
        )
        token, expires_ns = self._grants.issue(
            sandbox,
            requests.command(as_run, self._config),
            request.hosts,
            request.write,
            request.read,
            requests.seconds("ttl", request.ttl, LONGEST_SECONDS),
        )
        grant = pb.Grant(token=token)
        grant.expires_at.FromNanoseconds(expires_ns)
        return grant
