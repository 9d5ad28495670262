"""Runs uv with the user's package index, whether it is configured for uv or for pip, and with no project's settings."""

import os
from collections.abc import Mapping, Sequence

from toolcrib.runners.script.commands import run_command
from toolcrib.runners.script.pip_config import PUBLIC_INDEX_URL, PipSettings, read_pip_settings

_HINT = "check each name and version, that it has a wheel for the `requires-python`, and that your index can be reached"
# These would point uv at a project, or at another interpreter.
_EXCLUDED_VARIABLES = ("UV_PROJECT", "UV_WORKING_DIR", "UV_PYTHON", "UV_SYSTEM_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX")


async def run_uv(
    arguments: Sequence[str],
    *,
    error_prefix: str,
    hint: str = _HINT,
    input_lines: Sequence[str] = (),
    env: Mapping[str, str] = os.environ,
) -> str:
    from uv import find_uv_bin

    command = [find_uv_bin(), "--color=never", "--no-progress", "--no-python-downloads", *arguments]
    env = {name: value for name, value in env.items() if name not in _EXCLUDED_VARIABLES}
    return await run_command(command, env=env, error_prefix=error_prefix, hint=hint, input_lines=input_lines)


async def run_uv_pip(arguments: Sequence[str], *, python: str, requirements: Sequence[str], error_prefix: str) -> str:
    """Run a `uv pip` command that accepts only wheels, with `requirements` on its stdin."""
    # uv reads neither pip's files nor its variables, so it would look up a private name on the public index.
    pip = await read_pip_settings(error_prefix)
    pip_variables = {"SSL_CERT_FILE": pip.cert, "SSL_CLIENT_CERT": pip.client_cert, "ALL_PROXY": pip.proxy}
    env = {name: value for name, value in pip_variables.items() if value} | dict(os.environ)
    env |= await _build_index_variables(pip, python, error_prefix)
    options = [f"--find-links={link}" for link in pip.find_links]
    options += [f"--allow-insecure-host={host}" for host in pip.trusted_hosts]
    if pip.no_index:
        options.append("--no-index")
    options += ["--python", python, "--only-binary", ":all:", "--no-sources"]
    return await run_uv(["pip", *arguments, *options], error_prefix=error_prefix, input_lines=requirements, env=env)


async def _build_index_variables(pip: PipSettings, python: str, error_prefix: str) -> dict[str, str]:
    """Return pip's indexes as uv's variables, unless uv has its own default index."""
    urls = [*pip.extra_index_urls, pip.index_url]
    if urls == [PUBLIC_INDEX_URL] or await _has_own_default_index(python, error_prefix):
        return {}
    # uv takes a name from the first index that has it, so the public one comes last.
    *extra_urls, default_url = sorted(urls, key=lambda url: url.rstrip("/") == PUBLIC_INDEX_URL)
    extra_urls = [*os.environ.get("UV_EXTRA_INDEX_URL", "").split(), *extra_urls]
    return {"UV_INDEX_URL": default_url, "UV_EXTRA_INDEX_URL": " ".join(extra_urls)}


async def _has_own_default_index(python: str, error_prefix: str) -> bool:
    """Return True if uv's own settings name a default index other than the public one."""
    arguments = ["pip", "compile", "-", "--emit-index-url", "--no-header", "--offline", "--python", python]
    # With no requirements, the output starts with `--index-url URL`.
    words = (await run_uv(arguments, error_prefix=error_prefix)).split()
    return len(words) < 2 or words[1].removesuffix("/") != PUBLIC_INDEX_URL
