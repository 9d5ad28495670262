"""Finds the credentials in the expanded `env`, `headers`, `url` and `args` of a server or a request."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

from toolcrib.json_types import JsonObject
from toolcrib.secrets.classifier import extract_secrets, is_secret_name
from toolcrib.secrets.patterns import Credential


def find_config_credentials(config: JsonObject, variables: Mapping[str, str]) -> dict[str, str]:
    """Return, by name, the secrets that classifying each of `variables` alone would miss.

    A variable is a secret if `config` uses it as one, as in `--password ${DB}`. A password may also be a literal, or be
    split between variables.
    """
    known = {secret for name, value in variables.items() for secret in extract_secrets(name, value)}
    names_by_value = {value.strip(): name for name, value in variables.items()}
    credentials: dict[str, str] = {}
    for field_name, value in _iter_fields(config):
        for secret in extract_secrets(field_name, value):
            # A literal of the manifest that only looks random is probably an identifier, and so is not masked.
            is_from_variable = any(text and (text in secret or secret in text) for text in names_by_value)
            if secret in known or not (is_from_variable or is_secret_name(field_name)):
                continue
            known.add(secret)
            if name := names_by_value.get(secret):
                credentials[name] = Credential(variables[name])
                continue
            name = field_name.lstrip("-")
            is_taken = name in variables or name in credentials
            credentials[f"{name} {len(credentials) + 1}" if is_taken else name] = Credential(secret)
    return credentials


def _iter_fields(config: JsonObject) -> Iterator[tuple[str, str]]:
    for key in ("env", "headers"):
        yield from config.get(key, {}).items()
    if "url" in config:
        yield "url", config["url"]
    for previous, argument in pairwise(["", *config.get("args", ())]):
        is_option_value = previous.startswith("--") and "=" not in previous and not argument.startswith("-")
        yield previous if is_option_value else "argument", argument
