"""A network profile: where a sandbox may connect, and by which way."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agentfense_policies.hosts import HostPattern, IpAddress, Target, is_public


@dataclass(frozen=True)
class Credential:
    host: HostPattern
    header: bytes
    value: bytes = field(repr=False)


@dataclass(frozen=True)
class Route:
    hosts: tuple[HostPattern, ...]
    proxy: Target
    authorization: bytes = field(repr=False)


class Refusal(NamedTuple):
    reason: str
    entry: str
    """What the profile lacks. Empty if no entry would help."""
    can_be_granted: bool = False


@dataclass(frozen=True)
class Profile:
    name: str
    allow: tuple[HostPattern, ...] = ()
    ask: tuple[HostPattern, ...] = ()
    routes: tuple[Route, ...] = ()
    credentials: tuple[Credential, ...] = ()
    granted: frozenset[HostPattern] = frozenset()

    def refusal_of(self, target: Target) -> Refusal | None:
        """Decided before any look-up, since a query for a name would itself carry data out."""
        if _any_matches(self.granted, target):
            return None
        asking, allowing = _exactness(self.ask, target), _exactness(self.allow, target)
        if asking and asking >= allowing:
            return Refusal(f"the network profile {self.name!r} asks for a grant", target.as_entry, True)
        if not allowing:
            return Refusal(f"the network profile {self.name!r} does not list it", target.as_entry)
        return None

    def refusal_of_address(self, target: Target, address: IpAddress, *, is_own: bool) -> Refusal | None:
        """For an address of a target that is allowed. `is_own` says that this host has it."""
        resolved = Target(str(address), target.port)
        asking, allowing = (
            _exactness((each for each in patterns if not isinstance(each.host, str)), resolved)
            for patterns in (self.ask, self.allow)
        )
        if asking and asking >= allowing:
            reason = f"it leads to {address}, for which the network profile {self.name!r} asks for a grant"
            return None if _any_matches(self.granted, resolved) else Refusal(reason, resolved.as_entry, True)
        if allowing or (is_public(address) and not is_own):
            return None
        return Refusal(
            f"it leads to {address}, which is not on the public internet, and which the network profile "
            f"{self.name!r} does not list",
            resolved.as_entry,
        )

    def route_for(self, target: Target) -> Route | None:
        """Here `*` is every target, so that nothing goes around the proxy by accident."""
        for route in self.routes:
            if any(each.matches(target) or each == ("*", ()) for each in route.hosts):
                return route
        return None

    def credentials_for(self, target: Target) -> list[Credential]:
        return [each for each in self.credentials if each.host.matches(target)]

    def with_granted(self, hosts: Iterable[str]) -> "Profile":
        """Raises ValueError for one that is not a single host that the profile allows or asks about."""
        granted: set[HostPattern] = set()
        for written in hosts:
            ports = HostPattern.parse(written).ports
            targets = [Target.parse(written.strip(), port) for port in ports or (None,)]
            if not (open_to_it := [each for each in targets if _any_matches(self.ask + self.allow, each)]):
                raise ValueError(f"the network profile {self.name!r} does not list {written!r} under ask")
            granted.update(HostPattern.parse(str(each)) for each in open_to_it)
        return replace(self, granted=frozenset(granted))


def _any_matches(patterns: Iterable[HostPattern], target: Target) -> bool:
    return any(each.matches(target) for each in patterns)


def _exactness(patterns: Iterable[HostPattern], target: Target) -> int:
    """Of the most exact one that matches, by its host and then by its ports. 0 if none does."""

    def of_host(pattern: HostPattern) -> int:
        if isinstance(pattern.host, str):
            return len(pattern.host) + 1000 * (pattern.host[0] != "*")
        return 2 + pattern.host.prefixlen

    return max((2 * of_host(each) + bool(each.ports) for each in patterns if each.matches(target)), default=0)
