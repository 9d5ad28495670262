"""Opens the configured language model, and classifies its errors. Needs the `swarm` extra."""

import os
from http import HTTPStatus

from pydantic_ai import exceptions
from pydantic_ai.models import Model, infer_model

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.secrets.masking import mask_secrets
from toolcrib.secrets.patterns import Credential
from toolcrib.settings import Settings
from toolcrib.swarm.config import get_swarm_settings

# A wrong key, a wrong model name, an exhausted quota or an outage would fail every task alike.
_TASK_INDEPENDENT_ERRORS = (
    exceptions.ModelAuthenticationError,
    exceptions.ModelNotFoundError,
    exceptions.ModelQuotaExceededError,
    exceptions.ModelRateLimitError,
    exceptions.ModelUnavailableError,
    exceptions.ModelServerError,
    exceptions.ModelConnectionError,
    exceptions.ModelRequestTimeout,
)
_DEFAULT_OLLAMA_URL = "http://localhost:11434/v1"
_MAX_ERROR_LENGTH = 1000


def open_model(settings: Settings, override: Model | str | None = None) -> Model:
    """Return the model that the settings name, or `override` instead."""
    if isinstance(override, Model):
        return override
    config = get_swarm_settings(settings)
    model_name = override or config.model
    hint = _build_configuration_hint(settings)
    # `override` comes from a program, which may not be type-checked.
    if not isinstance(model_name, str):
        message = f"the model is a {type(model_name).__name__}"
        raise CribError(ErrorCode.INVALID, message, "pass its name, or a pydantic-ai `Model`")
    if config.api_key_env and not os.environ.get(config.api_key_env):
        message = f"the model's key, {config.api_key_env}, is not in the environment"
        raise CribError(ErrorCode.NOT_CONFIGURED, message, hint)
    if not config.base_url and ":" not in model_name:
        message = f"the model {model_name!r} needs a provider, as in `ollama:{model_name}`"
        raise CribError(ErrorCode.NOT_CONFIGURED, message, hint)
    try:
        return _create_model(model_name, config.base_url, os.environ.get(config.api_key_env))
    except (exceptions.UserError, ImportError, ValueError) as error:
        raise CribError(ErrorCode.NOT_CONFIGURED, f"cannot use the model {model_name}: {error}", hint) from error


def translate_model_error(settings: Settings, error: Exception) -> CribError:
    """Return `unavailable` if the task should be retried later, and otherwise `failed`."""
    # A server may quote the key that it rejects.
    key_variable = get_swarm_settings(settings).api_key_env
    api_keys = {
        name: Credential(value)
        for name, value in os.environ.items()
        if name == key_variable or name.endswith("_API_KEY")
    }
    cause = truncate_text(mask_secrets(str(error), api_keys), _MAX_ERROR_LENGTH)
    code = ErrorCode.UNAVAILABLE if _is_retryable(error) else ErrorCode.FAILED
    return CribError(code, f"the model did not answer: {cause}", _build_configuration_hint(settings))


def _is_retryable(error: Exception) -> bool:
    """Return True if `error` does not depend on the task.

    The oldest waiting task runs first, so retrying one that causes its own error would block the others.
    """
    # A local server responds with 500 if it cannot parse its own model's output.
    if isinstance(error, exceptions.ModelHTTPError) and error.status_code == HTTPStatus.INTERNAL_SERVER_ERROR:
        return False
    # An error with no category is a response from something other than a model API, such as a proxy.
    return isinstance(error, _TASK_INDEPENDENT_ERRORS) or type(error) is exceptions.ModelAPIError


def _create_model(model_name: str, base_url: str, api_key: str | None) -> Model:
    # Each provider's SDK is slow to import, so only the one in use is imported.
    if model_name.startswith("ollama:"):
        from pydantic_ai.providers.ollama import OllamaProvider

        ollama_url = base_url or os.environ.get("OLLAMA_BASE_URL") or _DEFAULT_OLLAMA_URL
        return infer_model(model_name, lambda _: OllamaProvider(ollama_url, api_key))
    if not base_url:
        return infer_model(model_name)
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    # Without a key, the provider would send OPENAI_API_KEY to this other server.
    provider = OpenAIProvider(base_url=base_url, api_key=api_key or "none")
    return OpenAIChatModel(model_name.removeprefix("openai:"), provider=provider)


def _build_configuration_hint(settings: Settings) -> str:
    return (
        "check the model's server and key, and `model`, `base_url` and `api_key_env` "
        f"under [swarm] in {settings.config_file}"
    )
