"""The `network` section of the settings, and the profiles that it defines."""

import base64
import os
import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import unquote_to_bytes, urlsplit

from pydantic import AfterValidator, Field, PlainValidator, SecretStr, model_validator

from agentfense_policies import network
from agentfense_policies.documents import Listed, Section, Structured
from agentfense_policies.hosts import HostPattern, Target
from agentfense_proto.errors import InvalidConfigurationError

NO_NETWORK, PUBLIC = "none", "public"
_RESERVED_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade")

ProfileName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$")]
_Host = Annotated[HostPattern, PlainValidator(lambda written: HostPattern.parse(str(written)))]
# A route that missed a port would send it out directly.
_RoutedHost = Annotated[HostPattern, PlainValidator(lambda written: HostPattern.parse(str(written), ()))]


def _upstream(url: SecretStr) -> tuple[Target, bytes]:
    try:
        parts = urlsplit(url.get_secret_value())
        login, _, authority = parts.netloc.rpartition("@")
        if parts.scheme != "http" or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
        return Target.parse(authority, 80), b"Basic " + base64.b64encode(
            unquote_to_bytes(login)
        ) if login else b""
    except ValueError:  # Its own text could quote the password.
        raise ValueError("it is not a URL such as http://user:password@proxy.example.com:3128") from None


class Route(Section):
    hosts: Annotated[tuple[_RoutedHost, ...], Listed, Field(min_length=1)] = (HostPattern("*", ()),)
    via: Annotated[SecretStr, AfterValidator(lambda url: _upstream(url) and url)]


class Credential(Section):
    host: _Host
    header: str = Field(default="Authorization", pattern=r"^[A-Za-z0-9_-]+$")
    prefix: str = ""
    value: SecretStr | None = None
    value_env: str | None = None
    value_file: Path | None = None

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if [self.value, self.value_env, self.value_file].count(None) != 2:
            raise ValueError("give one of value, value_env and value_file")
        if self.host.host == "*" or self.header.lower() in _RESERVED_HEADERS:
            raise ValueError(
                f"a credential cannot be for every host, nor be in {', '.join(_RESERVED_HEADERS)}"
            )
        return self

    def loaded(self) -> network.Credential:
        secret = self.value.get_secret_value() if self.value else os.environ.get(self.value_env or "", "")
        try:
            secret = self.value_file.read_text("utf-8-sig", "replace") if self.value_file else secret
        except OSError as error:
            raise InvalidConfigurationError(f"Cannot read {self.value_file}: {error.strerror}") from None
        value = f"{self.prefix.strip()} {secret.strip()}".strip()
        if not secret.strip() or not re.fullmatch("[ -~]+", value):
            raise InvalidConfigurationError(
                f"The credential for {self.host.host} in {self.value_env or self.value_file or 'the settings'} is "
                "empty, or is not one line of ASCII"
            )
        return network.Credential(self.host, self.header.encode(), value.encode())


class Profile(Section):
    allow: Annotated[tuple[_Host, ...], Listed] = ()
    ask: Annotated[tuple[_Host, ...], Listed] = ()
    routes: tuple[Route, ...] = ()
    credentials: tuple[Credential, ...] = ()

    def loaded(self, name: str) -> network.Profile:
        routes = tuple(network.Route(each.hosts, *_upstream(each.via)) for each in self.routes)
        return network.Profile(
            name, self.allow, self.ask, routes, tuple(map(Credential.loaded, self.credentials))
        )


class Network(Section):
    default_profile: ProfileName = NO_NETWORK
    profiles: Annotated[dict[ProfileName, Profile], Structured] = Field(default_factory=dict)

    def with_public_internet(self) -> "Network":
        """What `enable_networking` means. A default that is written out stays."""
        default = self.default_profile if "default_profile" in self.model_fields_set else PUBLIC
        profiles = {PUBLIC: Profile.model_validate({"allow": "*"}), **self.profiles}
        return Network(default_profile=default, profiles=profiles)
