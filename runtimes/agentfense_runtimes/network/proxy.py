"""A sandbox's proxy. It listens inside the sandbox's network, which has no other way out."""

import logging
import socket
import stat
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from typing import NamedTuple

from agentfense_policies.hosts import Target
from agentfense_policies.network import Profile, Refusal
from agentfense_runtimes import layout
from agentfense_runtimes.denial import CONNECT, Denial
from agentfense_runtimes.enclosure import Enclosure
from agentfense_runtimes.network import socket_owner
from agentfense_runtimes.network.conversation import Conversation, Traffic
from agentfense_runtimes.network.dial import Dialler
from agentfense_runtimes.network.namespace import socket_inside
from agentfense_runtimes.network.relay import hang_up

log = logging.getLogger(__name__)

ADDRESS = ("127.0.0.1", 61_080)  # Above the ports that the kernel hands out.
MAX_CONNECTIONS = 256
_INSIDE = f"localhost,127.0.0.1,::1,0.0.0.0,{layout.HOSTNAME}"
_TRUST_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


class Egress(NamedTuple):
    profile: Profile
    dialler: Dialler
    on_traffic: Callable[[Traffic], None]


def proxy_environment(enclosure: Enclosure) -> dict[str, str]:
    url = f"http://{Target(*ADDRESS)}"
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": _INSIDE}
    variables |= {name.upper(): value for name, value in variables.items()} | {"NODE_USE_ENV_PROXY": "1"}
    if stat.S_ISREG(enclosure.mode_of(layout.CA_BUNDLE)):  # Some tools trust only a list of their own.
        variables |= {name: enclosure.environment.get(name, layout.CA_BUNDLE) for name in _TRUST_VARIABLES}
    return variables


class Proxy:
    def __init__(self, egress: Egress, sandbox: int, on_denial: Callable[[Denial, int | None], None]) -> None:
        """`sandbox` is its pidfd. `on_denial` also gets the inode of the socket that was refused."""
        self.profile, self.dialler, self.on_traffic = egress
        self._on_denial = on_denial
        self._held: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._places = threading.Semaphore(MAX_CONNECTIONS)
        self._is_closed = False
        with ExitStack() as resources:
            self._sockets = resources.enter_context(socket_inside(sandbox, *socket_owner.SOCKET))
            self._listener = resources.enter_context(socket_inside(sandbox))
            self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
            self._listener.bind(ADDRESS)
            self._listener.listen(1024)
            self._thread = threading.Thread(target=self._accept, name="proxy", daemon=True)
            self._thread.start()
            self._resources = resources.pop_all()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            hang_up(self._listener, *self._held)
        self._places.release()
        self._thread.join()
        self._resources.close()

    def hold(self, connection: socket.socket) -> None:
        with self._lock:
            if self._is_closed:
                raise ConnectionAbortedError("the sandbox has ended")
            self._held.add(connection)

    def refuse(self, connection: socket.socket, target: Target, refusal: Refusal) -> None:
        owner = None
        with self._lock, suppress(OSError):
            if not self._is_closed:
                caller, own = ((ip_address(host), port) for host, port in (connection.getpeername(), ADDRESS))
                owner = socket_owner.look_up(self._sockets, caller, own)
        needs = CONNECT if refusal.can_be_granted else ""
        self._on_denial(
            Denial(CONNECT, str(target), refusal.reason, refusal.entry, needs=needs), owner and owner.inode
        )

    def _accept(self) -> None:
        while self._places.acquire() and not self._is_closed:
            try:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], name="egress", daemon=True).start()
            except (
                OSError,
                RuntimeError,
            ) as error:  # It was closed, or the host is out of descriptors or threads.
                self._places.release()
                if not self._is_closed:
                    log.error("the proxy cannot take a connection: %s", error)
                    time.sleep(0.1)

    def _serve(self, connection: socket.socket) -> None:
        try:
            with connection, suppress(ConnectionAbortedError):
                self.hold(connection)
                Conversation(self, connection).serve()
        except Exception:
            log.exception("the proxy failed")
        finally:
            self._places.release()
