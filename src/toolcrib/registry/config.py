"""The `[registry]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from toolcrib.settings import Settings, SettingsSection


class RegistrySettings(SettingsSection, frozen=True):
    # The age at which the cached roster is fetched again before it is used to verify a signer.
    refresh_seconds: Annotated[int, Meta(ge=0)] = 300
    # Whether the token may be sent to another machine without TLS.
    allow_http: bool = False
    # The server's limit on the size of a package.
    max_package_mb: Annotated[int, Meta(ge=1, le=64)] = 32
    # Each server process's limit for one member, or for one address without a token.
    requests_per_minute: Annotated[int, Meta(ge=1)] = 3000


def get_registry_settings(settings: Settings) -> RegistrySettings:
    return settings.get_section("registry", RegistrySettings)
