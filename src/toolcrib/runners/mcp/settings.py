"""The `[gateway]` table of the settings."""

from typing import Annotated

from msgspec import Meta

from toolcrib.settings import SettingsSection

PositiveSeconds = Annotated[float, Meta(gt=0)]


class GatewaySettings(SettingsSection, frozen=True):
    # For a server to start and list its tools. `npx` and `uvx` may first have to download it.
    start_timeout: PositiveSeconds = 60
    # For one call to a server that sets no `timeout`.
    timeout: PositiveSeconds = 3600
    # For the response to the health check that follows a timed-out or cancelled call.
    health_timeout: PositiveSeconds = 5
    idle_seconds: PositiveSeconds = 300
