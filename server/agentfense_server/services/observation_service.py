"""Translates the calls of ObservationService."""

from agentfense_proto import sandbox_pb2 as pb
from agentfense_proto.common_pb2 import Empty
from agentfense_server.access.principal import Scope
from agentfense_server.audit import Audit
from agentfense_server.context import caller
from agentfense_server.sandboxes.sandboxes import Sandboxes
from agentfense_server.services import requests
from agentfense_server.serving.api import Call, wire_text

_MAX_WAIT_SECONDS = 5


class ObservationService:
    descriptor = pb.DESCRIPTOR.services_by_name["ObservationService"]

    def __init__(self, sandboxes: Sandboxes, audit: Audit) -> None:
        self._sandboxes, self._audit = sandboxes, audit

    def ReadAudit(self, request: pb.ReadAuditRequest, _: Call) -> pb.ReadAuditResponse:
        tenant = None if Scope.ADMIN in caller().scopes else caller().tenant
        wait = requests.seconds("wait", request.wait, _MAX_WAIT_SECONDS)
        response = pb.ReadAuditResponse()
        for event in self._audit.read(tenant, request.of_sandbox, request.after_id, wait):
            details = {name: wire_text(text) for name, text in event.details.items()}
            who = {name: getattr(event, name) for name in ("tenant", "caller", "request_id", "sandbox_id")}
            response.events.add(id=event.id, kind=event.kind, details=details, **who).time.FromNanoseconds(
                event.time_ns
            )
        return response

    def ListUsage(self, _: Empty, __: Call) -> pb.ListUsageResponse:
        visible = (each for each in self._sandboxes.all() if caller().sees(each.codebase.row.tenant))
        return pb.ListUsageResponse(sandboxes=[usage for each in visible if (usage := each.usage())])
