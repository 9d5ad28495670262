"""Builds and compiles JSON Schemas, and validates values against them. Every schema may be untrusted input."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from toolcrib.json_types import JsonObject
from toolcrib.storage.cache import LruCache

MAX_NESTING_DEPTH = 100
MAX_ALTERNATIVES = 20_000
STRING_LIST_SCHEMA: JsonObject = {"type": "array", "items": {"type": "string", "minLength": 1}}

_MAX_CACHED_VALIDATORS = 1024
_MAX_LISTED_CHOICES = 30
_MESSAGE_HEAD_LENGTH = 100
_MESSAGE_TAIL_LENGTH = 200
_CONTAINER_TYPES = (dict, list, tuple)
_COMBINATOR_KEYWORDS = ("anyOf", "oneOf", "allOf")
_CONDITIONAL_KEYWORDS = ("not", "if", "then", "else")

# The keys and list indexes that lead to a value in a JSON document.
type FieldPath = Sequence[str | int]


class FieldProblem(NamedTuple):
    """An error in one value of a manifest, of front matter or of a call's arguments."""

    path: FieldPath
    message: str


# The key is `id(schema)`. The value references the schema, so that its id cannot be reused while it is cached.
_validators: LruCache[int, tuple[JsonObject, Any]] = LruCache(_MAX_CACHED_VALIDATORS)


def build_object_schema(properties: JsonObject, required: list[str], *, allow_additional: bool = False) -> JsonObject:
    schema: JsonObject = {"type": "object", "properties": properties, "additionalProperties": allow_additional}
    if required:
        schema["required"] = required
    return schema


def get_validator(schema: JsonObject) -> Any:
    """Return the cached validator for `schema`, which never fetches a `$ref`. Raise `ValueError` for a bad schema."""
    if cached := _validators.get(id(schema)):
        _, validator = cached
        return validator
    import jsonschema_rs

    _check_alternative_count(schema)
    validator = jsonschema_rs.validator_for(schema, retriever=_reject_remote_ref, validate_formats=False)
    _validators.put(id(schema), (schema, validator))
    return validator


def find_schema_error(schema: JsonObject) -> str | None:
    """Return the reason why `schema` does not compile, or None if it does."""
    try:
        get_validator(schema)
    except (ValueError, RecursionError) as error:
        return f"not a usable JSON Schema: {str(error).splitlines()[0]}"
    return None


def find_schema_violations(schema: JsonObject, value: Any) -> Iterator[FieldProblem]:
    """Yield each violation of `schema` by `value`."""
    for error in _unwrap_nullable_errors(get_validator(schema).iter_errors(value)):
        yield FieldProblem(error.instance_path, _format_violation(error))


def resolve_local_ref(schema: JsonObject, root: JsonObject) -> Any:
    """Return the part of `root` that the `$ref` of `schema` points to, or None if it has no valid local `$ref`."""
    reference = str(schema.get("$ref"))
    if not reference.startswith("#"):
        return None
    target: Any = root
    for segment in reference.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        # A JSON Pointer escapes `/` as `~1`, and `~` as `~0`.
        target = target.get(segment.replace("~1", "/").replace("~0", "~"))
    return target


def check_nesting_depth(value: Any, depth: int = 0) -> None:
    """Raise `ValueError` if `value` is nested too deeply. Call it before any code recurses into untrusted input."""
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"it is nested more than {MAX_NESTING_DEPTH} deep")
    if isinstance(value, _CONTAINER_TYPES):
        for child in value.values() if isinstance(value, dict) else value:
            if isinstance(child, _CONTAINER_TYPES):
                check_nesting_depth(child, depth + 1)


def _format_violation(error: Any) -> str:
    message: str = error.message
    if len(message) > _MESSAGE_HEAD_LENGTH + _MESSAGE_TAIL_LENGTH:
        # The cause follows the value, which may be long, so the middle is omitted.
        message = f"{message[:_MESSAGE_HEAD_LENGTH]} … {message[-_MESSAGE_TAIL_LENGTH:]}"
    if choices := getattr(error.kind, "options", None):
        # The validator's own message lists only the first two choices.
        quoted_value, _, _ = message.partition(" is not one of ")
        message = f"{quoted_value} is not one of {', '.join(map(str, choices[:_MAX_LISTED_CHOICES]))}"
    dotted_path = ".".join(map(str, error.instance_path))
    return f"{dotted_path}: {message}" if dotted_path else message


def _unwrap_nullable_errors(errors: Iterable[Any]) -> Iterator[Any]:
    """Replace the error of an `anyOf` of null and one other schema with the errors of that other schema."""
    for error in errors:
        # `context` has the list of errors of each branch.
        branches = getattr(error.kind, "context", ())
        non_null_branches = [branch for branch in branches if not branch[0].message.endswith('of type "null"')]
        if len(non_null_branches) == 1:
            yield from _unwrap_nullable_errors(non_null_branches[0])
        else:
            yield error


def _check_alternative_count(root: JsonObject) -> None:
    """Raise `ValueError` if one value would be tried against too many alternatives, which nested `$ref`s multiply."""
    counts_by_id: dict[int, int] = {}

    def count_alternatives(schema: Any) -> int:
        if not isinstance(schema, dict):
            return 0
        if id(schema) not in counts_by_id:
            # The placeholder ends a cycle of references.
            counts_by_id[id(schema)] = 0
            counts_by_id[id(schema)] = 1 + sum(map(count_alternatives, _list_applied_schemas(schema, root)))
        return counts_by_id[id(schema)]

    pending: list[Any] = [root]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            has_combinator = not value.keys().isdisjoint(_COMBINATOR_KEYWORDS)
            if has_combinator and count_alternatives(value) > MAX_ALTERNATIVES:
                raise ValueError(f"its references expand to over {MAX_ALTERNATIVES} alternatives for one value")
            pending += value.values()
        elif isinstance(value, list):
            pending += value


def _list_applied_schemas(schema: JsonObject, root: JsonObject) -> list[Any]:
    """Return the subschemas that apply to the same value as `schema`. An absent one is None."""
    subschemas: list[Any] = []
    for keyword in _COMBINATOR_KEYWORDS:
        if isinstance(schema.get(keyword), list):
            subschemas += schema[keyword]
    return [*subschemas, *map(schema.get, _CONDITIONAL_KEYWORDS), resolve_local_ref(schema, root)]


def _reject_remote_ref(uri: str) -> Any:
    raise ValueError(f"{uri} is outside the schema, and is never fetched")
