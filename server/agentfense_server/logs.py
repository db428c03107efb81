"""The server's log, as text or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

from agentfense_proto.error_text import printable
from agentfense_server import context
from agentfense_server.config import Logging


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        """One record is one line, whatever a sandbox got into its text."""
        call = context.current.get()
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if call.request_id:
            fields |= {
                "request_id": call.request_id,
                "caller": call.principal.name,
                "tenant": call.principal.tenant,
            }
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        if self._as_json:
            return json.dumps(fields)
        plain = [fields.pop(name) for name in ("time", "level", "message")]
        return printable(" ".join([*plain, *(f"{name}={value}" for name, value in fields.items())]))


def start_logging(settings: Logging) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings.format == "json"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("agentfense_server", "agentfense_runtimes"):
        logging.getLogger(package).setLevel(settings.level.upper())
    # Its complaints about a malformed request quote that request, which may hold a token.
    logging.getLogger("aiohttp").setLevel(logging.CRITICAL)
