"""Looks up named secrets, and stores those that `toolcrib import` takes from clients' settings."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.secrets.config_credentials import find_config_credentials
from toolcrib.secrets.masking import IMPORTED_VALUE_PREFIX
from toolcrib.secrets.patterns import Credential
from toolcrib.settings import Settings
from toolcrib.storage.files import acquire_file_lock, write_atomically

ENVIRONMENT_SOURCE = "the environment"


class ResolvedSecret(NamedTuple):
    # None if it is not set.
    value: str | None
    # `ENVIRONMENT_SOURCE`, or the path of a file.
    source: str


class _ParsedFile(NamedTuple):
    stat_fingerprint: tuple[int, int]
    variables: Mapping[str, str | None]


class SecretStore:
    """Searches the environment, the project's `.env`, the user space's `.env`, and then the imported secrets."""

    def __init__(self, settings: Settings, project: Path) -> None:
        self._imported_secrets_file = settings.state_directory / "secrets.json"
        self._source_files = (project / ".env", settings.home / ".env", self._imported_secrets_file)
        self._parsed_files: dict[Path, _ParsedFile] = {}

    def find_secret(self, name: str) -> ResolvedSecret:
        if name in os.environ:
            return ResolvedSecret(os.environ[name], ENVIRONMENT_SOURCE)
        for file in self._source_files:
            if (value := self._load_variables(file).get(name)) is not None:
                # Links are resolved, so that the user sees the file that is really read.
                return ResolvedSecret(value, os.path.realpath(file))
        return ResolvedSecret(None, ENVIRONMENT_SOURCE)

    def list_variables(self) -> list[tuple[str, str]]:
        """Return the name and value of every variable in every source, including shadowed ones and non-secrets."""
        sources = [os.environ, *map(self._load_variables, self._source_files)]
        return [(name, value) for source in sources for name, value in source.items() if value is not None]

    def find_credentials(self, config: JsonObject, variables: Mapping[str, ResolvedSecret]) -> dict[str, str]:
        """Return the values to mask, in addition to `variables`, for a server with the expanded `config`.

        These include each secret that `toolcrib import` stored. The import may have recognized a secret by its
        position, such as after `--password`, so its name and value alone may not identify it.
        """
        values = {name: secret.value for name, secret in variables.items() if secret.value is not None}
        imported_values = self._load_variables(self._imported_secrets_file) if values else {}
        imported_credentials = {
            name: Credential(value)
            for name, value in values.items()
            if imported_values.get(name) == value and not name.startswith(IMPORTED_VALUE_PREFIX)
        }
        credentials = {**imported_credentials, **find_config_credentials(config, values)}
        # A distinct key keeps each `Credential` when the caller merges these with the plain values of `variables`.
        return {f"{name} value" if name in values else name: value for name, value in credentials.items()}

    def store_secret(self, name: str, value: str) -> None:
        file = self._imported_secrets_file
        with acquire_file_lock(file.with_suffix(".lock")):
            document = {"format": 1, "secrets": {**self._load_variables(file), name: value}}
            write_atomically(file, json.dumps(document).encode(), 0o600)

    def _load_variables(self, file: Path) -> Mapping[str, str | None]:
        """Return the variables in `file`, which is parsed again only after it changes."""
        if not file.is_file():
            return {}
        file_status = file.stat()
        stat_fingerprint = (file_status.st_ctime_ns, file_status.st_size)
        parsed_file = self._parsed_files.get(file)
        if parsed_file is None or parsed_file.stat_fingerprint != stat_fingerprint:
            parsed_file = self._parsed_files[file] = _ParsedFile(stat_fingerprint, self._parse_file(file))
        return parsed_file.variables

    def _parse_file(self, file: Path) -> Mapping[str, str | None]:
        # Most calls read no `.env` file, so this import stays out of start-up.
        from dotenv import dotenv_values

        try:
            if file == self._imported_secrets_file:
                return dict(json.loads(file.read_bytes())["secrets"])
            return dotenv_values(file, interpolate=False, encoding="utf-8-sig")
        except UnicodeDecodeError as error:
            raise CribError(ErrorCode.INVALID, f"{file} is not UTF-8 text", "save it as UTF-8") from error
