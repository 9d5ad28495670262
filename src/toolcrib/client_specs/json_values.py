"""Reads values from a client's settings, in which any value may have any type."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from toolcrib.json_types import JsonObject

# The keys that lead to a value in a settings file.
type KeyPath = tuple[str, ...]


class SettingsChange(NamedTuple):
    key_path: KeyPath
    # None removes the key.
    value: Any
    # If the change extends a list, the new elements. Undoing it removes only these, and keeps later additions.
    appended: tuple[str, ...] = ()

    def prefix_key_path(self, parent: KeyPath) -> SettingsChange:
        return self._replace(key_path=(*parent, *self.key_path))


def coerce_object(value: Any) -> JsonObject:
    """Return `value` if it is an object, else an empty object."""
    return value if isinstance(value, dict) else {}


def coerce_list(value: Any) -> list[Any]:
    """Return `value` if it is a list, an empty list for None, and else a list of that one value."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def get_nested_value(value: Any, key_path: Iterable[str]) -> Any:
    """Return the value at `key_path` in `value`, or None if there is none."""
    for key in key_path:
        value = coerce_object(value).get(key)
    return value


def append_missing_elements(key_path: KeyPath, current: Any, elements: Iterable[str]) -> Iterator[SettingsChange]:
    """Yield the change that adds `elements` to `current`, the list at `key_path`, unless it has all of them."""
    existing = coerce_list(current)
    if missing := tuple(element for element in dict.fromkeys(elements) if element not in existing):
        yield SettingsChange(key_path, [*existing, *missing], missing)
