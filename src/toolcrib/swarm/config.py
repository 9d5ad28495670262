"""The `[swarm]` table of the settings."""

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.script.config import PositiveInt, PositiveSeconds
from toolcrib.settings import Settings, SettingsSection


class SwarmSettings(SettingsSection, frozen=True):
    # `provider:name` as in pydantic-ai, or the name of a model on the server at `base_url`.
    model: str = ""
    base_url: str = ""
    # The environment variable that contains the API key for `base_url`.
    api_key_env: str = ""
    # Limits for one task.
    max_steps: PositiveInt = 30
    max_tokens: PositiveInt = 500_000
    max_seconds: PositiveSeconds = 1800
    # The URL of a SearXNG server.
    search_url: str = ""
    # The programs that `shell` and `python` may start, in addition to Python and the standard shell utilities.
    programs: tuple[str, ...] = ()
    # The parent directory of scratch workspaces. The default is `workspaces` in the user space.
    workspaces: str = ""
    # A PostgreSQL URL. By default, tasks are stored in a SQLite file in the user's state directory.
    database_url: str = ""
    # Maps a project directory to the name by which other machines identify its board.
    boards: dict[str, str] = {}  # noqa: RUF012
    # The maximum number of tasks that all the workers of a board run at once.
    concurrency: PositiveInt = 10
    # How long a worker and a client, respectively, keep a task without renewing their lease.
    lease_seconds: PositiveSeconds = 15
    claim_seconds: PositiveSeconds = 900
    # An ended task and its events are kept for `keep_days`, while it is among the last `keep_tasks` to end.
    keep_days: PositiveInt = 30
    keep_tasks: PositiveInt = 10_000

    def list_model_variables(self) -> list[str]:
        """Return the names of the environment variables that the model's provider may read."""
        provider, separator, _ = self.model.upper().partition(":")
        return [self.api_key_env, *((f"{provider}_API_KEY", f"{provider}_BASE_URL") if separator else ())]


def get_swarm_settings(settings: Settings) -> SwarmSettings:
    return settings.get_section("swarm", SwarmSettings)


def build_no_model_error(settings: Settings) -> CribError:
    hint = (
        f'set `model` under [swarm] in {settings.config_file}, such as "ollama:qwen3"; '
        "or have a client call `claim_task`"
    )
    return CribError(ErrorCode.NOT_CONFIGURED, "no model is configured", hint)
