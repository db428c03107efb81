"""Decides who a caller is, over gRPC and REST alike."""

import grp
import os
import pwd
import time
from functools import lru_cache
from typing import NamedTuple

from agentfense_policies.hosts import plain_address
from agentfense_proto.errors import AccessDeniedError
from agentfense_runtimes.network.socket_owner import Address, owner_of
from agentfense_server.access.principal import DEFAULT_TENANT, USUAL_SCOPES, Principal, Scope
from agentfense_server.access.tokens import Tokens
from agentfense_server.config import Access

_ALL_SCOPES = frozenset(Scope)
_GROUP_CACHE_SECONDS = 5
_NEW_TOKEN = "sudo agentfense-server token create --tenant NAME"


class Peer(NamedTuple):
    address: Address
    loopback_end: Address | None
    """The server's own end, if it is surely on loopback."""
    is_tls: bool
    authorization: str
    certificate_name: str


@lru_cache(maxsize=1024)
def parsed_address(host: str, port: int) -> Address:
    return plain_address(host.strip("[]").partition("%")[0]), port


class Door:
    def __init__(self, settings: Access, tokens: Tokens) -> None:
        self._settings, self._tokens = settings, tokens
        self._operators = {0, int(os.environ.get("SUDO_UID") or 0)}

    def identify(self, peer: Peer) -> Principal:
        if peer.authorization:
            return self._by_token(peer)
        if (
            entitled := self._settings.certificates.get(peer.certificate_name)
            if peer.certificate_name
            else None
        ):
            return Principal(f"certificate:{peer.certificate_name}", entitled.tenant, entitled.scopes)
        uid = owner_of(peer.address, peer.loopback_end) if peer.loopback_end else None
        if uid in self._operators:
            return Principal(f"uid:{uid}", DEFAULT_TENANT, _ALL_SCOPES)
        group = self._settings.group
        if uid is not None and (
            uid in self._settings.uids
            or _is_in_group(uid, group, int(time.monotonic() // _GROUP_CACHE_SECONDS))
        ):
            return Principal(f"uid:{uid}", DEFAULT_TENANT, USUAL_SCOPES | {Scope.APPROVE})
        for trusted in self._settings.trusted_networks:
            if peer.address[0] in trusted.network:
                return Principal(f"network:{peer.address[0]}", trusted.tenant, trusted.scopes)
        if uid is None:
            raise AccessDeniedError(
                f"The caller at {peer.address[0]} is not known to this server",
                hint="Connect over TLS with a token or a listed client certificate, or ask the operator to add "
                "your network to access.trusted_networks.",
                commands=[_NEW_TOKEN],
            )
        raise AccessDeniedError(
            f"The user with uid {uid} may not use this server",
            hint=f"Join the group {group!r}, use a token, or ask the operator to add {uid} to access.uids.",
            commands=[f"sudo groupadd -f {group} && sudo usermod -aG {group} $USER", _NEW_TOKEN],
        )

    def _by_token(self, peer: Peer) -> Principal:
        if not (peer.is_tls or peer.loopback_end):
            raise AccessDeniedError(
                "A token counts only over TLS or on loopback",
                hint="Use the server's TLS address, and revoke this token.",
            )
        scheme, _, secret = peer.authorization.partition(" ")
        if principal := self._tokens.principal(secret.strip()) if scheme.lower() == "bearer" else None:
            return principal
        raise AccessDeniedError("The token is unknown, revoked or expired", commands=[_NEW_TOKEN])


@lru_cache(maxsize=256)
def _is_in_group(uid: int, group: str, _period: int) -> bool:
    try:
        user = pwd.getpwuid(uid)
        return grp.getgrnam(group).gr_gid in os.getgrouplist(user.pw_name, user.pw_gid)
    except KeyError:
        return False
