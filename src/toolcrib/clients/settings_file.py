"""A client's settings file, in TOML or in JSON with comments. A file that does not parse is never written."""

import codecs
import copy
import re
import tomllib
from collections.abc import MutableMapping, Sequence
from pathlib import Path
from typing import Any

import pyjson5

from toolcrib.client_specs.json_values import get_nested_value
from toolcrib.clients.jsonc import decode_jsonc, set_member
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.storage.errors import translate_storage_errors
from toolcrib.storage.files import write_atomically

_MAX_FILE_BYTES = 256 * 2**20
# A new file may come to contain secrets.
_NEW_FILE_MODE = 0o600
_ONLY_COMMENTS_REGEX = r"(?:\s|//.*(?!.))*"
# The terms to show for the grammar rules that pyjson5's errors name.
_GRAMMAR_RULE_NAMES = {"JSON5Value": "value", "IdentifierStart": "key"}


class SettingsFile:
    """A parsed settings file. Edits are made in memory until `save`. A missing file is treated as empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_toml = path.suffix == ".toml"
        # None if the file does not exist.
        self.original_content = _read_content(path)
        try:
            self._text = (self.original_content or b"").decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise CribError(ErrorCode.INVALID, f"{path} is not UTF-8 text", "save it as UTF-8") from error
        # JSON text that is empty or has only comments gets an object, so that it parses and can be edited.
        if not self._is_toml and re.fullmatch(_ONLY_COMMENTS_REGEX, self._text):
            self._text += "\n{}\n" if self._text.strip() else "{}\n"
        self.data = self._parse_text(self._text)

    def get_value(self, key_path: Sequence[str]) -> Any:
        """Return the value at `key_path`, or None if there is none."""
        return get_nested_value(self.data, key_path)

    def set_value(self, key_path: Sequence[str], value: Any) -> None:
        """Set the value at `key_path`, or remove it for None. Raise `invalid` if the edit changes anything else."""
        if self.get_value(key_path) == value:
            return
        expected_data = copy.deepcopy(self.data)
        table = expected_data
        for key in key_path[:-1]:
            table = table.setdefault(key, {})
            if not isinstance(table, dict):
                message = f"{self.path}: `{key}` is not a table"
                raise CribError(ErrorCode.INVALID, message, "correct that file")
        _set_or_remove(table, key_path[-1], value)
        edit_text = _set_toml_value if self._is_toml else set_member
        text = edit_text(self._text, key_path, value)
        data = self._parse_text(text)
        # In TOML, a table disappears with its last member.
        if _prune_empty_tables(data) != _prune_empty_tables(expected_data):
            hint = f"change `{'.'.join(key_path)}` by hand"
            raise CribError(ErrorCode.INVALID, f"{self.path} cannot be edited safely", hint)
        self._text = text
        self.data = data

    def encode_content(self) -> bytes:
        """Return the edited content, with a byte-order mark if the original had one."""
        has_bom = (self.original_content or b"").startswith(codecs.BOM_UTF8)
        return self._text.encode("utf-8-sig" if has_bom else "utf-8")

    def save(self, content: bytes | None = None) -> None:
        """Write `content`, by default the edited content. A symlink is followed, and the file mode is preserved."""
        target = self.path.resolve()
        current_content = target.read_bytes() if target.exists() else None
        if current_content != self.original_content:
            message = f"{self.path} changed after it was read"
            raise CribError(ErrorCode.CONFLICT, message, "close the client and try again")
        mode = target.stat().st_mode & 0o777 if target.exists() else _NEW_FILE_MODE
        write_atomically(target, self.encode_content() if content is None else content, mode)

    def _parse_text(self, text: str) -> JsonObject:
        try:
            data = tomllib.loads(text) if self._is_toml else decode_jsonc(text)
        except (pyjson5.Json5Exception, tomllib.TOMLDecodeError, RecursionError) as error:
            # The exception's other arguments contain the data parsed so far, which may include secrets.
            cause = _format_parse_error(str(getattr(error, "message", error)), text)
            message = f"{self.path} does not parse: {cause}"
            raise CribError(ErrorCode.INVALID, message, "correct it; it was not changed") from None
        if not isinstance(data, dict):
            message = f"{self.path} does not contain an object"
            raise CribError(ErrorCode.INVALID, message, "name a client's settings file")
        return data


def _read_content(path: Path) -> bytes | None:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        message = f"{path} is not a file of at most {_MAX_FILE_BYTES >> 20} MiB"
        raise CribError(ErrorCode.INVALID, message, "name a settings file")
    with translate_storage_errors():
        return path.read_bytes()


def _set_or_remove(table: MutableMapping[str, Any], key: str, value: Any) -> None:
    if value is None:
        del table[key]
    else:
        table[key] = value


def _set_toml_value(text: str, key_path: Sequence[str], value: Any) -> str:
    # Only writing TOML needs this module, which is slow to import.
    import tomlkit

    document = tomlkit.parse(text)
    table: Any = document
    for key in key_path[:-1]:
        table = table.setdefault(key, tomlkit.table(is_super_table=True))
    _set_or_remove(table, key_path[-1], value)
    edited_text = tomlkit.dumps(document)
    # tomlkit attaches the comment above a table to the previous table, and removes it with that table.
    for comment, table_header in re.findall(r"(?m)((?:^#.*\n)+)(\[.*)", text):
        if comment not in edited_text:
            edited_text = edited_text.replace(table_header, comment + table_header, 1)
    return re.sub(r"\r?\n", "\r\n", edited_text) if "\r\n" in text else edited_text


def _prune_empty_tables(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    children = {key: _prune_empty_tables(child) for key, child in value.items()}
    return {key: child for key, child in children.items() if child != {}}


def _format_parse_error(message: str, text: str) -> str:
    """Replace the offsets, grammar rules and code points in a pyjson5 message with lines, terms and characters."""
    message = re.sub(r"near (\d+)", lambda match: f"on line {text.count('\n', 0, int(match[1])) + 1}", message)
    message = re.sub(r"b'(\w+)'", lambda match: _GRAMMAR_RULE_NAMES.get(match[1], match[1]), message)
    return re.sub(r"U\+([0-9a-fA-F]+)", lambda match: repr(chr(int(match[1], 16))), message)
