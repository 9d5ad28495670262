"""The `[run]` table of the settings, and the `config` table of a script or a runtime."""

from typing import Annotated

import msgspec

from toolcrib.items.models import Item
from toolcrib.settings import SettingsSection

PositiveInt = Annotated[int, msgspec.Meta(gt=0)]
PositiveSeconds = Annotated[float, msgspec.Meta(gt=0)]


class RunSettings(SettingsSection, frozen=True):
    # The default and the maximum of a tool's `timeout`.
    timeout: PositiveSeconds = 300
    max_timeout: PositiveSeconds = 3600
    # The limits for one call, including all processes that it starts.
    memory_mb: PositiveInt = 4096
    processes: PositiveInt = 512
    output_mb: PositiveInt = 32
    file_mb: PositiveInt = 2048
    # The number of concurrent calls, the number of idle workers, and how long a worker stays idle.
    concurrent: PositiveInt = 16
    warm: Annotated[int, msgspec.Meta(ge=0)] = 8
    idle_seconds: PositiveSeconds = 300
    # The cache's capacity. The least recently used entries are evicted first.
    snapshots: PositiveInt = 200
    environments: PositiveInt = 20
    kept_files_mb: PositiveInt = 512


class ScriptConfig(msgspec.Struct, frozen=True):
    # The file to run, relative to the bundle's root.
    entrypoint: str
    timeout: float | None = None


class RuntimeConfig(msgspec.Struct, frozen=True):
    command: str
    args: list[str] = []


def get_script_config(script: Item) -> ScriptConfig:
    return msgspec.convert(script.config, ScriptConfig)


def get_runtime_config(runtime: Item) -> RuntimeConfig:
    return msgspec.convert(runtime.config, RuntimeConfig)
