"""The Docker runtime. The engine makes and removes a container, and the launcher puts commands into it."""

import logging
import os
import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from docker.errors import APIError, NotFound

from agentfense_proto.errors import HostCapabilityError, ImageUnusableError, SandboxError
from agentfense_runtimes import layout
from agentfense_runtimes.cgroups import CPU_PERIOD_MICROSECONDS, V1_CONTROLLERS, read_file
from agentfense_runtimes.container_root import furnish_root
from agentfense_runtimes.docker_engine import Engine, full_name, remote_engine
from agentfense_runtimes.enclosure import Enclosure, Request
from agentfense_runtimes.host_cgroup import cgroup_folders, cgroup_of, make_room

log = logging.getLogger(__name__)

INSTANCE_LABEL, SANDBOX_LABEL = "agentfense.instance", "agentfense.sandbox"
_LEASE_LABEL = "agentfense.lease"

# The container's pid 1. `wait` reaps orphans, and the end of its input, when the server dies, ends it.
_KEEPER = "exec 3<&0; read -r _ <&3 & wait $!"
_REMOVAL_PAUSES = (0.1, 0.5, 2, 0)
_KEEPER_PIDS = 16  # runc itself needs some threads as it starts.


class Docker:
    def __init__(self, host: str, allowed_images: Sequence[str], instance: str, uid: int) -> None:
        self._engine = Engine(host)
        self._allowed_images, self._instance, self._uid = allowed_images, instance, uid
        self._leases: set[str] = set()
        self._may_have_leftovers = True

    def checked_image(self, image: str) -> str:
        return full_name(image, self._allowed_images)

    def remove_leftovers(self) -> None:
        """This server's containers that no sandbox has: from an earlier run, or an engine's outage."""
        self._may_have_leftovers = False
        try:
            with self._engine.calls() as api:
                for container in api.containers(
                    all=True, filters={"label": f"{INSTANCE_LABEL}={self._instance}"}
                ):
                    if container["Labels"].get(_LEASE_LABEL) not in self._leases:
                        self._remove(container["Id"])
        except (SandboxError, APIError):
            self._may_have_leftovers = True

    def prepare(self, image: str) -> str:
        image_id = self._engine.pull_if_missing(self.checked_image(image))
        if self._may_have_leftovers:
            self.remove_leftovers()
        return image_id

    def open(self, request: Request) -> Enclosure:
        with ExitStack() as resources:
            container = self._start(request, resources)
            try:
                return self._enclosure(container, resources).adopt(resources)
            except OSError as error:
                raise ImageUnusableError(
                    image=request.image,
                    details=f"Its /bin/sh exited, or its folders cannot hold the sandbox's: {error.strerror}.",
                ) from None

    def _start(self, request: Request, resources: ExitStack) -> dict[str, Any]:
        lease = secrets.token_hex(8)  # Known before the container is, so it is never taken for a leftover.
        self._leases.add(lease)
        resources.callback(self._leases.remove, lease)
        with self._engine.calls() as api:
            try:
                identifier = api.create_container_from_config(self._configuration(request, lease))["Id"]
                resources.callback(self._remove, identifier)
                stdin = api.attach_socket(identifier, {"stdin": 1, "stream": 1})
                resources.callback(stdin._response.close)  # The socket belongs to this response.
                api.start(identifier)
                container: dict[str, Any] = api.inspect_container(identifier)
            except APIError as error:
                cause = str(error.explanation)
                if "/bin/sh" in cause or "exec format" in cause:
                    raise ImageUnusableError(
                        image=request.image, details="It has no /bin/sh that runs here."
                    ) from None
                log.warning("%s: Docker refused its container: %s", request.sandbox_id, cause)
                raise HostCapabilityError(
                    "Docker could not start the container",
                    hint="Check the limits that were asked for. The server's log has Docker's own words.",
                ) from None
        return container

    def _configuration(self, request: Request, lease: str) -> dict[str, Any]:
        limits = request.limits
        return {
            # One for the pool may be made long after the name was looked up.
            "Image": self.checked_image(request.image) if request.sandbox_id else request.image_id,
            "Entrypoint": ["/bin/sh", "-c", _KEEPER],
            "Cmd": [],
            # The image's own code: not root, who owns the protected files, nor the commands' user, who could kill it.
            "User": f"{self._uid + 1}:{self._uid + 1}",
            "WorkingDir": "/",
            "Hostname": layout.HOSTNAME,
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": {"Test": ["NONE"]},
            "Labels": {
                INSTANCE_LABEL: self._instance,
                SANDBOX_LABEL: request.sandbox_id,
                _LEASE_LABEL: lease,
            },
            "HostConfig": {
                "NetworkMode": "none",
                "IpcMode": "private",
                "UsernsMode": "host",
                "CapDrop": ["ALL"],
                "SecurityOpt": ["no-new-privileges"],
                "Init": False,
                "LogConfig": {"Type": "none"},
                "Memory": limits.memory_bytes,
                "MemorySwap": limits.memory_bytes,
                "CpuPeriod": CPU_PERIOD_MICROSECONDS if limits.cpu_quota else 0,
                "CpuQuota": limits.cpu_quota,
                "CpuShares": limits.cpu_shares,
                "PidsLimit": min(limits.pids_limit + _KEEPER_PIDS, 4 << 20),
            },
        }

    def _enclosure(self, container: dict[str, Any], resources: ExitStack) -> Enclosure:
        pid = container["State"]["Pid"]
        if not pid:
            raise ProcessLookupError(0, "it is not running")
        _check_is_here(pid, container["Id"])
        cgroup = cgroup_of(pid)
        environment = dict(each.partition("=")[::2] for each in container["Config"]["Env"] or ())
        enclosure = Enclosure(pid, cgroup, environment, resources)
        _check_is_here(pid, container["Id"])  # The pid may have been reused before the descriptors pinned it.
        if cgroup.unified:
            make_room(cgroup)
        else:  # Docker's rules on devices are in a hierarchy of their own.
            others = {
                folder for name, folder in cgroup_folders(pid).items() if name and name not in V1_CONTROLLERS
            }
            enclosure.other_cgroup_files = [
                f"{folder}/tasks" for folder in others - set(cgroup.folders.values())
            ]
        enclosure.security_label = _security_label(container)
        enclosure.read_only += [volume["Destination"] for volume in container["Mounts"]]
        furnish_root(enclosure.root, self._uid)
        return enclosure

    def _remove(self, identifier: str) -> None:
        """The engine may refuse while it is still dealing with the container's exit."""
        for pause in _REMOVAL_PAUSES:
            try:
                with self._engine.calls() as api, suppress(NotFound):
                    api.remove_container(identifier, v=True, force=True)
                return
            except APIError as error:
                log.info("Docker did not remove %s: %s", identifier[:12], error.explanation)
                time.sleep(pause)
            except SandboxError:
                break
        self._may_have_leftovers = True


def _check_is_here(pid: int, container_id: str) -> None:
    """The engine's word for a pid is not enough to enter that process's namespaces as root."""
    try:
        lines = read_file(f"/proc/{pid}/status").splitlines()
        is_here = container_id in read_file(f"/proc/{pid}/cgroup") and "/../" not in read_file(
            f"/proc/{pid}/cgroup"
        )
    except OSError:
        raise remote_engine() from None
    pids = next(line for line in lines if line.startswith("NSpid:")).split()[1:]
    if not is_here or len(pids) < 2 or pids[-1] != "1":
        raise remote_engine()


def _security_label(container: dict[str, Any]) -> tuple[str, str] | None:
    """What `docker exec` would give a process under AppArmor or SELinux."""
    if (profile := container.get("AppArmorProfile")) not in (None, "", "unconfined"):
        return "apparmor/exec" if os.path.exists("/proc/self/attr/apparmor") else "exec", f"exec {profile}"
    if label := container.get("ProcessLabel"):
        return "exec", label
    return None
