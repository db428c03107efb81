"""The connection to a Docker engine, with its failures as typed errors."""

import ipaddress
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from urllib.parse import urlsplit

import docker
from docker.errors import APIError, DockerException, NotFound
from wcmatch import glob

from agentfense_proto.errors import (
    HostCapabilityError,
    ImageNotAllowedError,
    ImagePullError,
    InvalidConfigurationError,
    RuntimeUnavailableError,
)

log = logging.getLogger(__name__)

_USUAL_SOCKET = "unix:///var/run/docker.sock"
_NAME = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"(?:[a-zA-Z0-9][a-zA-Z0-9.-]*(?::\d+)?/)?{_NAME}(?:/{_NAME})*(?P<tag>:\w[\w.-]{{0,127}})?(?P<digest>@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)
_MAX_REFERENCE_LENGTH = 500


def remote_engine() -> HostCapabilityError:
    return HostCapabilityError(
        "The Docker engine's containers are not processes of this host, so they cannot be confined",
        hint="Use an engine on this machine, with runc. A server that is itself in a container needs 'pid: host' "
        "and 'cgroup: host', as in the compose file's docker profile.",
    )


def full_name(image: str, allowed: Sequence[str]) -> str:
    """With its tag, once it is checked. The name becomes part of a URL on the engine's socket."""
    reference = _REFERENCE.fullmatch(image) if len(image) <= _MAX_REFERENCE_LENGTH else None
    if reference is None:
        raise InvalidConfigurationError(
            f"{image[:200]!r} is not the name of an image", examples=["python:3.12-slim"]
        )
    name = image if reference["tag"] or reference["digest"] else f"{image}:latest"
    if not any(glob.globmatch(each, allowed, flags=glob.GLOBSTAR | glob.BRACE) for each in (image, name)):
        raise ImageNotAllowedError(image=image, examples=allowed)
    return name


class Engine:
    def __init__(self, host: str) -> None:
        self._host = host or os.environ.get("DOCKER_HOST") or _USUAL_SOCKET

    @contextmanager
    def calls(self) -> Iterator[docker.APIClient]:
        """What the engine refuses stays an APIError."""
        try:
            yield self._api
        except APIError:
            raise
        except (DockerException, OSError) as error:
            log.info(
                "no Docker engine answers at %s, and only Docker sandboxes need one: %s", self._host, error
            )
            raise RuntimeUnavailableError from None

    def pull_if_missing(self, image: str) -> str:
        """Returns its id."""
        with self.calls() as api:
            try:
                try:
                    return str(api.inspect_image(image)["Id"])
                except NotFound:
                    log.info("pulling %s", image)
                    for event in api.pull(image, stream=True, decode=True):
                        if "error" in event:
                            raise ImagePullError(image=image, details=event["error"]) from None
                    return str(api.inspect_image(image)["Id"])
            except APIError as error:
                raise ImagePullError(image=image, details=str(error.explanation)) from None

    @cached_property
    def _api(self) -> docker.APIClient:
        """Made at first use, since a server without Docker still serves bubblewrap."""
        if not _is_local(self._host):
            raise remote_engine()
        return docker.APIClient(self._host, version="auto", max_pool_size=64)


def _is_local(host: str) -> bool:
    address = urlsplit(host)
    if address.scheme not in ("tcp", "http"):
        return address.scheme == "unix"
    try:
        return address.hostname == "localhost" or ipaddress.ip_address(address.hostname or "").is_loopback
    except ValueError:
        return False
