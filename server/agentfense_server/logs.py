"""The server's log, as text or as one JSON object a line."""

import json
import logging
from datetime import UTC, datetime

from agentfense_server.config import Logging


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


def start_logging(settings: Logging) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_Json() if settings.format == "json" else text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for package in ("agentfense_server", "agentfense_runtimes"):
        logging.getLogger(package).setLevel(settings.level.upper())
