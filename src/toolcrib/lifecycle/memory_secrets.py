"""Keeps secrets out of the shared memory layers, whose files are committed."""

import io
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dotenv.parser import parse_stream

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.item_store import ItemStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import SHARED_LAYERS, Item
from toolcrib.secrets.classifier import find_secrets, is_credential_file
from toolcrib.secrets.masking import mask_secrets
from toolcrib.secrets.store import SecretStore

_MAX_ENV_FILE_BYTES = 2**20
_MAX_SEARCHED_DIRECTORIES = 200
_DEPENDENCY_DIRECTORIES = ("node_modules", "venv", "vendor")


class MemorySecretChecker:
    def __init__(self, project: Path, catalog: ItemCatalog, item_store: ItemStore, secrets: SecretStore) -> None:
        self._project = project
        self._catalog = catalog
        self._item_store = item_store
        self._secrets = secrets

    def check_item(self, item: Item, space: str) -> None:
        """Raise `denied` if `item` is a shared memory and writing it to `space` would add a secret to its file.

        A secret that the file already has is allowed, so that such a memory can still be superseded.
        """
        if item.item_type != "knowledge" or item.layer not in SHARED_LAYERS:
            return
        secrets = self._find_item_secrets(item)
        if secrets and (location := self._item_store.find_writable_location(item.id, "knowledge", space)):
            with suppress(CribError):
                existing_secrets = self._find_item_secrets(self._catalog.read_item(location))
                secrets = {value: label for value, label in secrets.items() if value not in existing_secrets}
        if secrets:
            labels = sorted(set(secrets.values()))
            message = f"the {item.layer} layer is committed, and this memory contains a secret: {', '.join(labels)}"
            hint = (
                "keep the value in `.env` and remember only its variable's name, "
                "or use the private layer: `layer=agent`, with an `agent_id`"
            )
            raise CribError(ErrorCode.DENIED, message, hint, secrets=labels)

    def _find_item_secrets(self, item: Item) -> dict[str, str]:
        """Map each secret in `item` to a description that does not reveal it."""
        texts = [data.decode(errors="replace") for data in item.bundle.files.values()]
        # YAML may quote, escape or fold a value, so the parsed fields are also searched.
        for value in item.metadata.values():
            elements = value if isinstance(value, list) else [value]
            texts += [element for element in elements if isinstance(element, str)]
        secrets = {
            text[match.start : match.end]: _describe_kind(match.kind) for text in texts for match in find_secrets(text)
        }
        for name, value in (*self._secrets.list_variables(), *_read_env_variables(self._project)):
            if mask_secrets(texts, {name: value}) != texts:
                secrets[value] = f"the value of {name}"
        return secrets


def _read_env_variables(project: Path) -> Iterator[tuple[str, str]]:
    """Yield the variables in files such as `.env.local` and `apps/api/.env`, which `SecretStore` does not read."""
    for path in _find_env_files(project):
        with suppress(OSError):
            if path.is_file() and path.stat().st_size <= _MAX_ENV_FILE_BYTES:
                bindings = parse_stream(io.StringIO(path.read_text("utf-8-sig", "replace")))
                yield from ((binding.key, binding.value) for binding in bindings if binding.key and binding.value)


def _find_env_files(project: Path) -> Iterator[Path]:
    """Search breadth-first and stop after `_MAX_SEARCHED_DIRECTORIES`, so that a large project costs no more."""
    pending_directories = deque([str(project)])
    for _ in range(_MAX_SEARCHED_DIRECTORIES):
        if not pending_directories:
            return
        with suppress(OSError), os.scandir(pending_directories.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if not entry.name.startswith((".", "__")) and entry.name not in _DEPENDENCY_DIRECTORIES:
                        pending_directories.append(entry.path)
                elif ".env" in entry.name and is_credential_file(entry.name):
                    yield Path(entry.path)


def _describe_kind(kind: str) -> str:
    return "a password or key" if kind in ("assignment", "statement") else kind
