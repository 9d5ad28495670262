"""Converts a script's type annotations to JSON Schema by reading its syntax tree."""

import ast
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from toolcrib.items.json_schema import build_object_schema
from toolcrib.json_types import JsonObject

_SCALAR_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "None": "null"}
_STRING_FORMATS = {"Path": "path", "date": "date", "datetime": "date-time", "time": "time", "UUID": "uuid"}
_SCHEMAS_BY_TYPE_NAME: dict[str, JsonObject] = {
    **{name: {"type": json_type} for name, json_type in _SCALAR_TYPES.items()},
    **{name: {"type": "string", "format": string_format} for name, string_format in _STRING_FORMATS.items()},
    "bytes": {"type": "string"},
    "Decimal": {"type": ["string", "number"]},
}
_ARRAY_TYPES = {"list", "List", "Sequence", "Iterable", "Collection", "set", "Set", "frozenset", "tuple", "Tuple"}
_MAPPING_TYPES = {"dict", "Dict", "Mapping"}
# A class that has one of these bases or decorators is a record of its annotated fields.
_RECORD_MARKERS = {"dataclass", "BaseModel", "NamedTuple", "TypedDict"}
_BOUND_KEYWORDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
# Definitions that refer to other definitions can expand exponentially.
_MAX_DEFINITION_LOOKUPS = 200
# The value of an expression that is absent or is not a JSON literal.
_NOT_JSON: Any = object()

# The arguments of a `Field(...)` call, by keyword.
type FieldOptions = dict[str, ast.expr]


class Parameter(NamedTuple):
    """A parameter of a function, or a field of a class."""

    name: str
    annotation: ast.expr | None
    default: ast.expr | None
    description: str = ""


def get_node_name(node: ast.expr | None) -> str:
    """Return `b` for `b`, `a.b`, `b[c]` or `b(c)`, and "" for any other expression."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Subscript(value=target) | ast.Call(func=target):
            return get_node_name(target)
    return ""


def get_field_options(node: ast.expr | None) -> FieldOptions | None:
    """Return the arguments of pydantic's `Field(...)` or a dataclass's `field(...)`, or None for any other node."""
    if not isinstance(node, ast.Call) or get_node_name(node) not in ("Field", "field"):
        return None
    options = {"default": node.args[0]} if node.args else {}
    options |= {str(keyword.arg): keyword.value for keyword in node.keywords}
    return {name: value for name, value in options.items() if not _is_ellipsis(value)}


class AnnotationConverter:
    """Resolves the aliases and classes at the top level of one module. An unknown type accepts any value."""

    def __init__(self, tree: ast.Module) -> None:
        self._definitions: dict[str, ast.expr | ast.ClassDef] = {}
        self._lookup_count = 0
        for node in tree.body:
            match node:
                case ast.ClassDef(name=name):
                    self._definitions[name] = node
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if node.value:
                    self._definitions[name] = node.value
                case ast.TypeAlias(name=ast.Name(id=name)):
                    self._definitions[name] = node.value

    def convert_parameters(
        self, parameters: Iterable[Parameter], *, allow_additional: bool, is_total: bool = True
    ) -> JsonObject:
        """Return an object schema. `is_total` is the `total` argument of a `TypedDict`."""
        properties = {}
        required = []
        for name, annotation, default, description in parameters:
            field_options = get_field_options(default)
            if field_options is not None:
                default = field_options.get("default", field_options.get("default_factory"))
            schema = self.convert_annotation(annotation)
            schema = _add_default(schema, _evaluate_literal(default), is_untyped=annotation is None)
            if description:
                schema = schema | {"description": description}
            properties[name] = schema | _convert_field_options(field_options or {})
            qualifier = get_node_name(annotation)
            if default is None and (qualifier == "Required" or (is_total and qualifier != "NotRequired")):
                required.append(name)
        return build_object_schema(properties, required, allow_additional=allow_additional)

    def convert_annotation(self, node: ast.expr | None) -> JsonObject:
        match node:
            case ast.Constant(value=None):
                return {"type": "null"}
            # A string is a quoted type or, if it does not parse, a description.
            case ast.Constant(value=str(text)):
                try:
                    return self.convert_annotation(ast.parse(text, mode="eval").body)
                except SyntaxError:
                    return {"description": text}
            case ast.BinOp(left=left, op=ast.BitOr(), right=right):
                return _build_union([self.convert_annotation(left), self.convert_annotation(right)])
            case ast.Name(id=name) if name in self._definitions:
                return self._convert_definition(name)
            case ast.Name() | ast.Attribute():
                return self._convert_type(get_node_name(node), [])
            case ast.Subscript(slice=ast.Tuple(elts=arguments)):
                return self._convert_type(get_node_name(node), arguments)
            case ast.Subscript(slice=argument):
                return self._convert_type(get_node_name(node), [argument])
        return {}

    def _convert_type(self, name: str, arguments: list[ast.expr]) -> JsonObject:
        """Convert the standard type `name[*arguments]`."""
        if name in _ARRAY_TYPES:
            return self._convert_array(name, arguments)
        if name in _MAPPING_TYPES:
            value_schema = self.convert_annotation(arguments[1]) if len(arguments) == 2 else {}
            return {"type": "object", "additionalProperties": value_schema or True}
        if name in ("Optional", "Union", "Required", "NotRequired") and arguments:
            members = [self.convert_annotation(argument) for argument in arguments]
            return _build_union([*members, {"type": "null"}] if name == "Optional" else members)
        if name == "Annotated" and arguments:
            schema = self.convert_annotation(arguments[0])
            # The first metadata argument has precedence.
            for metadata in reversed(arguments[1:]):
                schema = schema | _convert_field_options(get_field_options(metadata) or {"description": metadata})
            return schema
        if name == "Literal":
            return _build_enum([_evaluate_literal(argument) for argument in arguments])
        return dict(_SCHEMAS_BY_TYPE_NAME.get(name, {}))

    def _convert_array(self, name: str, arguments: list[ast.expr]) -> JsonObject:
        members = [self.convert_annotation(argument) for argument in arguments if not _is_ellipsis(argument)]
        schema: JsonObject = {"type": "array", "items": _build_union(members) if members else {}}
        # A tuple without `...` has a fixed length.
        if name.lower() == "tuple" and members and len(members) == len(arguments):
            schema |= {"minItems": len(members), "maxItems": len(members)}
        return schema

    def _convert_definition(self, name: str) -> JsonObject:
        self._lookup_count += 1
        if self._lookup_count > _MAX_DEFINITION_LOOKUPS:
            return {}
        # The definition is hidden while it is converted, so that a recursive type terminates.
        node = self._definitions.pop(name)
        schema = self._convert_class(node) if isinstance(node, ast.ClassDef) else self.convert_annotation(node)
        self._definitions[name] = node
        return schema

    def _convert_class(self, node: ast.ClassDef) -> JsonObject:
        markers = set(map(get_node_name, [*node.bases, *node.decorator_list]))
        if any(marker.endswith("Enum") for marker in markers):
            return _build_enum(_list_enum_values(node, is_str_enum="StrEnum" in markers))
        if not markers & _RECORD_MARKERS:
            return {}
        fields = [
            Parameter(_get_serialized_name(statement), statement.annotation, statement.value)
            for statement in node.body
            if isinstance(statement, ast.AnnAssign) and _is_init_field(statement)
        ]
        is_partial = any(option.arg == "total" and _evaluate_literal(option.value) is False for option in node.keywords)
        # A base class may add fields, and `model_config` may allow additional ones.
        allow_additional = bool(markers - _RECORD_MARKERS) or "model_config" in ast.unparse(node)
        return self.convert_parameters(fields, allow_additional=allow_additional, is_total=not is_partial)


def _is_ellipsis(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is Ellipsis


def _is_init_field(field: ast.AnnAssign) -> bool:
    return (
        get_node_name(field.annotation) not in ("ClassVar", "KW_ONLY")
        and not get_node_name(field.target).startswith("_")
        and "init" not in (get_field_options(field.value) or {})
    )


def _get_serialized_name(field: ast.AnnAssign) -> str:
    field_options = get_field_options(field.value) or {}
    alias = _evaluate_literal(field_options.get("alias"))
    return alias if isinstance(alias, str) else get_node_name(field.target)


def _list_enum_values(enum: ast.ClassDef, *, is_str_enum: bool) -> list[Any]:
    """Return the value of each member or, if that is not a scalar literal, its name."""
    values = []
    for statement in enum.body:
        if not isinstance(statement, ast.Assign) or (name := get_node_name(statement.targets[0])).startswith("_"):
            continue
        value = _evaluate_literal(statement.value)
        if _get_scalar_type(value) is None:
            # In a `StrEnum`, `auto()` is the lowercase name.
            value = name.lower() if is_str_enum else name
        values.append(value)
    return values


def _evaluate_literal(node: ast.expr | None) -> Any:
    """Return the value of `node` if it is a literal that survives a JSON round trip, else `_NOT_JSON`."""
    if node is None:
        return _NOT_JSON
    try:
        value = ast.literal_eval(node)
        return value if json.loads(json.dumps(value, allow_nan=False)) == value else _NOT_JSON
    except ValueError, TypeError:
        return _NOT_JSON


def _get_scalar_type(value: Any) -> str | None:
    """Return the JSON type of a string, number or boolean, and None for any other value."""
    return _SCALAR_TYPES.get(type(value).__name__)


def _convert_field_options(options: FieldOptions) -> JsonObject:
    """Return the schema keywords for the bounds and the description in `options`."""
    keywords = {}
    for option, keyword in _BOUND_KEYWORDS.items():
        if type(bound := _evaluate_literal(options.get(option))) in (int, float):
            keywords[keyword] = bound
    if isinstance(description := _evaluate_literal(options.get("description")), str):
        keywords["description"] = description
    return keywords


def _add_default(schema: JsonObject, default: Any, *, is_untyped: bool) -> JsonObject:
    """Return `schema` with `default`. None makes it nullable. With `is_untyped`, it gets the type of `default`."""
    if default is _NOT_JSON:
        return schema
    if default is None:
        return _build_union([schema, {"type": "null"}]) if "type" in schema else schema
    if is_untyped and (json_type := _get_scalar_type(default)):
        schema = {"type": "number" if json_type == "integer" else json_type}
    return schema | {"default": default}


def _build_enum(values: list[Any]) -> JsonObject:
    json_types = {"null" if value is None else _get_scalar_type(value) for value in values}
    if not json_types or None in json_types:
        return {}
    if len(json_types) == 1:
        return {"enum": values, "type": json_types.pop()}
    return {"enum": values}


def _build_union(schemas: list[JsonObject]) -> JsonObject:
    """Return a schema with a list of types where that is equivalent, else an `anyOf`."""
    members = [schema for index, schema in enumerate(schemas) if schema not in schemas[:index]]
    if {} in members:
        return {}
    if len(members) == 1:
        return members[0]
    constrained_members = [member for member in members if set(member) != {"type"}]
    if len(constrained_members) > 1 or any("enum" in member or "type" not in member for member in members):
        return {"anyOf": members}
    json_types = []
    for member in members:
        json_types += member["type"] if isinstance(member["type"], list) else [member["type"]]
    constraints = constrained_members[0] if constrained_members else {}
    return constraints | {"type": list(dict.fromkeys(json_types))}
