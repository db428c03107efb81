"""Keeps web pages out. A page that the user visits could otherwise run commands through their browser."""

import ipaddress
from collections.abc import Collection, Mapping
from urllib.parse import urlsplit

from agentfense_proto.errors import AccessDeniedError


def refuse_web_pages(headers: Mapping[str, str], own_names: Collection[str], *, is_tls: bool) -> None:
    # The server has no pages, so any request on behalf of one is from another site. "none" is a typed address.
    if "Origin" in headers or headers.get("Sec-Fetch-Site", "none") != "none":
        raise AccessDeniedError(
            "Web pages may not use this API", hint="Call it from a program, with no Origin header."
        )
    # Over TLS, a browser has already checked the name against the certificate.
    if not is_tls and not _is_own(headers.get("Host", ""), own_names):
        raise AccessDeniedError(
            "The Host header is not a name of this server",
            hint="Use localhost or an IP address, or add the name to server.allowed_hosts.",
        )


def _is_own(host: str, own_names: Collection[str]) -> bool:
    """Another site can point its own name at this server, but an address is no one's name."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or name in own_names or ipaddress.ip_address(name) is not None
    except ValueError:
        return False
