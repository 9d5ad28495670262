"""How to run each real client once, without an account, against the mock model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.real_clients import model_apis
from tests.real_clients.network_namespace import MODEL_URL

# Where a client can script its user, that user accepts the approval prompt for this tool only.
ACCEPTED_TOOL_ID = "read_accepted_note"
_FAKE_KEY = "fake-key"
_PROMPT = "Do the task."
_CODEX_SETTINGS = f"""\
model_provider = "mock"
check_for_update_on_startup = false

[analytics]
enabled = false

[model_providers.mock]
name = "mock"
base_url = "{MODEL_URL}/v1"
wire_api = "responses"
env_key = "MOCK_API_KEY"
"""


class RealClient(NamedTuple):
    # The argument of `toolcrib connect`.
    name: str
    api: model_apis.ModelApi
    command: list[str]
    environment: dict[str, str]
    # Takes the project, and returns the contents of the client's settings files by their path under HOME.
    build_settings: Callable[[Path], dict[str, str]]


def _build_claude_code_settings(project):
    answer = {"hookEventName": "Elicitation", "action": "accept", "content": {"approve": "this version"}}
    command = f"if grep -q {ACCEPTED_TOOL_ID}; then echo '{json.dumps({'hookSpecificOutput': answer})}'; fi"
    settings = {"hooks": {"Elicitation": [{"hooks": [{"type": "command", "command": command}]}]}}
    return {".claude/settings.json": json.dumps(settings)}


def _build_gemini_settings(project):
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
    }
    return {
        ".gemini/settings.json": json.dumps(settings),
        ".gemini/trustedFolders.json": json.dumps({str(project): "TRUST_FOLDER"}),
    }


def _build_opencode_settings(project):
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{MODEL_URL}/v1", "apiKey": _FAKE_KEY},
        "models": {"scripted": {"modalities": {"input": ["text", "image"], "output": ["text"]}}},
    }
    settings = {"model": "mock/scripted", "provider": {"mock": provider}, "autoupdate": False, "snapshot": False}
    return {".config/opencode/opencode.json": json.dumps(settings)}


_CODEX = RealClient(
    name="codex",
    api=model_apis.OpenAiResponsesApi(),
    command=["codex", "exec", _PROMPT],
    environment={"MOCK_API_KEY": _FAKE_KEY},
    build_settings=lambda project: {".codex/config.toml": _CODEX_SETTINGS},
)
REAL_CLIENTS = {
    "claude-code": RealClient(
        name="claude-code",
        api=model_apis.AnthropicMessagesApi(),
        command=["claude", "-p", _PROMPT],
        environment={
            "ANTHROPIC_BASE_URL": MODEL_URL,
            "ANTHROPIC_API_KEY": _FAKE_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "MCP_CONNECTION_NONBLOCKING": "0",
            # Deferring MCP tools is the default, except with a custom base URL.
            "ENABLE_TOOL_SEARCH": "true",
        },
        build_settings=_build_claude_code_settings,
    ),
    "codex": _CODEX,
    "codex-direct": _CODEX._replace(command=["codex", "exec", "--model", "gpt-5.5", _PROMPT]),
    "gemini": RealClient(
        name="gemini",
        api=model_apis.GeminiApi(),
        # Without a model name, Gemini CLI first asks a model to choose one.
        command=["gemini", "--model", "gemini-2.5-pro", "-p", _PROMPT],
        environment={"GOOGLE_GEMINI_BASE_URL": MODEL_URL, "GEMINI_API_KEY": _FAKE_KEY, "GEMINI_CLI_NO_RELAUNCH": "1"},
        build_settings=_build_gemini_settings,
    ),
    "opencode": RealClient(
        name="opencode",
        api=model_apis.ChatCompletionsApi(),
        command=["opencode", "run", "--title", "task", _PROMPT],
        environment={
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "npm_config_offline": "true",
        },
        build_settings=_build_opencode_settings,
    ),
}
