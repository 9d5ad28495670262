"""The `[code]` table of the settings."""

from toolcrib.runners.script.config import PositiveInt, PositiveSeconds
from toolcrib.settings import SettingsSection


class CodeSettings(SettingsSection, frozen=True):
    # The time spent computing, which excludes waiting for tools.
    compute_seconds: PositiveSeconds = 5
    # The total time of a run, except while it is suspended. A workflow may set its own `timeout`.
    timeout: PositiveSeconds = 300
    # How long a run stays suspended while one of its calls waits for approval.
    suspend_seconds: PositiveSeconds = 1800
    memory_mb: PositiveInt = 256
    # The number of calls and searches, including those of nested workflows.
    calls: PositiveInt = 1000
    # The number of simultaneous calls in one run. Further calls wait.
    concurrent: PositiveInt = 32
    # The size of the result, or of one call's arguments.
    result_mb: PositiveInt = 16
