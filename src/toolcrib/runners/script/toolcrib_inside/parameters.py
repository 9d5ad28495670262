"""Converts a call's JSON arguments to the types that `main` is annotated with."""

from __future__ import annotations

import sys
import typing
from collections.abc import Mapping
from enum import Enum
from typing import Any


class WrongArgument(ValueError):
    """An argument does not match its annotation. Toolcrib recognises this class by its name."""


class _AnnotationNamespace(dict):  # type: ignore[type-arg]
    """A module's globals. A name that was imported only for type checking is looked up in common modules."""

    def __missing__(self, name: str) -> Any:
        modules = map(__import__, ("builtins", "typing", "pathlib", "datetime", "decimal", "uuid"))
        return next((getattr(module, name) for module in modules if hasattr(module, name)), Any)


def convert_arguments(
    arguments: dict[str, Any], annotations: dict[str, str], field_defaults: dict[str, str], namespace: Any
) -> None:
    """Convert `arguments` in place, and add the default of each omitted parameter in `field_defaults`."""
    for name in arguments.keys() & annotations.keys():
        try:
            arguments[name] = _convert_value(arguments[name], annotations[name], namespace)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise WrongArgument(f"{name} is not a valid {annotations[name]}: {error}") from None
    for name in field_defaults.keys() - arguments.keys():
        field = eval(field_defaults[name], namespace)
        arguments[name] = field.default_factory() if callable(field.default_factory) else field.default


def _resolve_hint(hint: Any, namespace: dict[str, Any]) -> Any:
    """Return the type behind a forward reference, an alias or a wrapper such as `Annotated`."""
    if isinstance(text := getattr(hint, "__forward_arg__", hint), str):
        try:
            return _resolve_hint(eval(text, {}, _AnnotationNamespace(namespace)), namespace)
        except Exception:
            return Any
    if hasattr(hint, "__metadata__") or str(typing.get_origin(hint)).endswith("Required"):
        return _resolve_hint(typing.get_args(hint)[0], namespace)
    # A `NewType` has `__supertype__`, and an alias from a `type` statement has `__value__`.
    aliased_type = getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None)
    return hint if aliased_type is None else _resolve_hint(aliased_type, namespace)


def _convert_value(value: Any, hint: Any, namespace: dict[str, Any]) -> Any:
    if value is None:
        return None
    hint = _resolve_hint(hint, namespace)
    target_type = typing.get_origin(hint) or hint
    type_arguments = typing.get_args(hint)
    if target_type is typing.Union or type(hint).__name__ == "UnionType":
        members = [_resolve_hint(member, namespace) for member in type_arguments if member is not type(None)]
        return _convert_union(value, members, namespace)
    if not isinstance(target_type, type):
        return value
    if hasattr(target_type, "model_validate"):
        return target_type.model_validate(value)
    if issubclass(target_type, Enum):
        return _convert_enum(value, target_type)
    if isinstance(value, dict):
        return _convert_object(value, target_type, type_arguments, namespace)
    if isinstance(value, list):
        return _convert_array(value, target_type, type_arguments, namespace)
    return _convert_scalar(value, target_type)


def _convert_union(value: Any, members: list[Any], namespace: dict[str, Any]) -> Any:
    """Return `value` if one of `members` accepts it unchanged, and otherwise the first conversion that succeeds."""
    literals = [typing.get_args(member) for member in members if typing.get_origin(member) is typing.Literal]
    if type(value) in members or any(value in choices for choices in literals):
        return value
    for member in members:
        try:
            converted_value = _convert_value(value, member, namespace)
        except Exception:
            if len(members) == 1:
                raise
            continue
        if converted_value is not value:
            return converted_value
    return value


def _convert_enum(value: Any, target_type: type[Enum]) -> Enum:
    """Return the member whose value is `value`, or else the member with that name."""
    is_name = (
        isinstance(value, str)
        and value in target_type.__members__
        and all(member.value != value for member in target_type)
    )
    return target_type[value] if is_name else target_type(value)


def _convert_object(
    value: dict[str, Any], target_type: Any, type_arguments: tuple[Any, ...], namespace: dict[str, Any]
) -> Any:
    # These attributes identify a dataclass, a named tuple and a `TypedDict`.
    if any(hasattr(target_type, attribute) for attribute in ("__dataclass_fields__", "_fields", "__total__")):
        hints = {name: hint for base in target_type.__mro__[::-1] for name, hint in _get_field_hints(base).items()}
        namespace = getattr(sys.modules.get(target_type.__module__), "__dict__", namespace)
        return target_type(
            **{name: _convert_value(element, hints.get(name), namespace) for name, element in value.items()}
        )
    if len(type_arguments) != 2 or not issubclass(target_type, Mapping):
        return value
    key_hint, value_hint = type_arguments
    mapping = {}
    for key, element in value.items():
        # JSON's keys are always strings.
        converted_key = key_hint(key) if key_hint in (int, float) else _convert_value(key, key_hint, namespace)
        mapping[converted_key] = _convert_value(element, value_hint, namespace)
    return mapping


def _get_field_hints(target_type: type) -> dict[str, Any]:
    try:
        return getattr(target_type, "__annotations__", {})
    except NameError:
        # From Python 3.14 on, a field may name a type that was imported only for type checking.
        from annotationlib import Format, get_annotations

        return get_annotations(target_type, format=Format.FORWARDREF)


def _convert_array(
    value: list[Any], target_type: Any, type_arguments: tuple[Any, ...], namespace: dict[str, Any]
) -> Any:
    if target_type not in (tuple, set, frozenset) and not issubclass(list, target_type):
        return value
    is_fixed_length = target_type is tuple and type_arguments and ... not in type_arguments
    element_hint = type_arguments[0] if type_arguments else Any
    hints = type_arguments if is_fixed_length else [element_hint] * len(value)
    members = [_convert_value(element, hints[index], namespace) for index, element in enumerate(value)]
    return target_type(members) if target_type in (tuple, set, frozenset) else members


def _convert_scalar(value: Any, target_type: Any) -> Any:
    if hasattr(target_type, "fromisoformat"):
        return target_type.fromisoformat(value)
    if target_type.__module__.partition(".")[0] in ("pathlib", "decimal", "fractions", "uuid", "ipaddress"):
        return target_type(str(value))
    return value.encode() if target_type is bytes and isinstance(value, str) else value
