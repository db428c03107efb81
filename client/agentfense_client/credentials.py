"""How a client proves who it is, and checks the server."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from agentfense_proto.errors import InvalidConfigurationError

File = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Credentials:
    """Pass it as `secure`. With no `ca_file`, the system's authorities are trusted."""

    token: str = field(default="", repr=False)
    ca_file: File = None
    cert_file: File = None
    key_file: File = None
    tls: bool = True
    """A token is sent without TLS only to this machine."""

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> "Credentials":
        ca, cert, key = (environment.get(f"AGENTFENSE_{name}_FILE") or None for name in ("CA", "CERT", "KEY"))
        tls = bool(ca or cert) or environment.get("AGENTFENSE_TLS", "").lower() in ("1", "true", "yes")
        return cls(environment.get("AGENTFENSE_TOKEN", "").strip(), ca, cert, key, tls)

    def for_channel(self) -> grpc.ChannelCredentials:
        try:
            ca, key, cert = (
                Path(file).read_bytes() if file else None
                for file in (self.ca_file, self.key_file, self.cert_file)
            )
        except OSError as error:
            raise InvalidConfigurationError(f"Cannot read {error.filename}: {error.strerror}") from None
        if bool(key) != bool(cert):
            raise InvalidConfigurationError("A client certificate needs both cert_file and key_file")
        return grpc.ssl_channel_credentials(ca, key, cert)

    def metadata(self, is_local: bool) -> tuple[tuple[str, str], ...]:
        if self.token and not (self.tls or is_local):
            raise InvalidConfigurationError(
                "A token is not sent to another machine without TLS",
                hint="Use the server's TLS address, with TLS on.",
            )
        if not (self.token.isascii() and self.token.isprintable()):
            raise InvalidConfigurationError("The token holds characters that no token has")
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()
