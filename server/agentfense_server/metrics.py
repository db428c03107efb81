"""What /metrics counts."""

from functools import cache

from prometheus_client import Counter, Gauge, Histogram

_CALLS = Counter("agentfense_calls", "Finished calls, by their error code or ok", ["method", "code"])
_CALL_SECONDS = Histogram(
    "agentfense_call_seconds",
    "How long calls took",
    ["method"],
    buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2, 10, 60, 600),
)
CALLS_IN_FLIGHT = Gauge("agentfense_calls_in_flight", "Calls that are being served")
_EVENTS = Counter(
    "agentfense_events", "Audited events, such as commands, denials and published changes", ["kind"]
)
DROPPED_EVENTS = Counter(
    "agentfense_dropped_events", "Events that came faster than the audit log could be written"
)
SANDBOXES = Gauge("agentfense_sandboxes", "Sandboxes by status", ["status"])
STORED_BYTES = Gauge("agentfense_stored_bytes", "The size of all codebases")
WARM = Gauge("agentfense_warm_sandboxes", "Berths that wait for a sandbox")

# Finding a series by its labels costs several times as much as counting in it.
calls, call_seconds, events = cache(_CALLS.labels), cache(_CALL_SECONDS.labels), cache(_EVENTS.labels)
