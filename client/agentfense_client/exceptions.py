"""The error classes, which client and server share."""

from agentfense_proto.errors import *  # noqa: F403
