"""Which network profile a sandbox gets."""

from collections.abc import Callable

from agentfense_policies.network import Profile
from agentfense_proto.errors import AccessDeniedError, InvalidConfigurationError
from agentfense_runtimes.network.conversation import Traffic
from agentfense_runtimes.network.dial import Dialler
from agentfense_runtimes.network.proxy import Egress
from agentfense_server.config import Config
from agentfense_server.network_settings import NO_NETWORK


class Networks:
    def __init__(self, config: Config) -> None:
        settings = config.network_in_force
        self._default, self._tenants = settings.default_profile, config.tenants
        self._profiles = {name: profile.loaded(name) for name, profile in settings.profiles.items()}
        self.dialler = Dialler(config.runtime.uid)

    def choose(self, tenant: str, asked: str | None) -> str:
        if asked is None:
            return self._default if self._default in self._open_to(tenant) else NO_NETWORK
        self.profile(tenant, asked)
        return asked

    def profile(self, tenant: str, name: str) -> Profile | None:
        """Asked at each start too, since the settings may have changed."""
        if name in (usable := self._open_to(tenant)):
            return self._profiles.get(name)
        if name in self._profiles:
            raise AccessDeniedError(
                f"The tenant {tenant!r} may not use the network profile {name!r}",
                hint="Use another, or ask the operator to add it to tenants.network_profiles.",
                examples=usable,
            )
        raise InvalidConfigurationError(
            f"There is no network profile {name[:100]!r}",
            hint="Use another, or ask the operator to define it under network.profiles.",
            examples=usable,
        )

    def egress(self, profile: Profile | None, audit: Callable[..., None]) -> Egress | None:
        def on_traffic(traffic: Traffic) -> None:
            audit("connection", **traffic._asdict())

        return Egress(profile, self.dialler, on_traffic) if profile else None

    def _open_to(self, tenant: str) -> list[str]:
        listed = self._tenants.setting(tenant, "network_profiles")
        return [NO_NETWORK, *(name for name in self._profiles if listed is None or name in listed)]
