"""The `[search]` table of the settings."""

from toolcrib.settings import Settings, SettingsSection


class SearchSettings(SettingsSection, frozen=True):
    model: str = "Xenova/all-MiniLM-L6-v2"
    """A name on the Hugging Face hub, a directory, or the endpoint's name for its model. Empty means keywords only."""
    model_file: str = "onnx/model_quantized.onnx"
    endpoint: str = ""
    """The base URL of an OpenAI-compatible API, which then embeds instead of a local model."""
    api_key_env: str = ""
    """The environment variable that holds the endpoint's key."""

    @property
    def identity(self) -> str:
        """Identifies the configured model. Vectors are comparable only if this is equal."""
        if not self.model:
            return ""
        return f"{self.model} {self.endpoint or self.model_file}"


def get_search_settings(settings: Settings) -> SearchSettings:
    return settings.get_section("search", SearchSettings)
