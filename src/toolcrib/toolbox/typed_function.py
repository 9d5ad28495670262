"""Derives a tool's description and schema from a typed function. Pydantic is slow to import, so it loads on demand."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from toolcrib.items.parsing.python_source import get_docstring_summary, parse_parameter_docs
from toolcrib.json_types import JsonObject


class TypedFunction:
    """Wraps a function as a tool handler, which converts JSON arguments to the annotated types.

    With `takes_context`, the function's first parameter is the `CallContext`, and is not in the schema.
    """

    def __init__(self, function: Callable[..., Any], *, takes_context: bool = False) -> None:
        self._function = function
        self._takes_context = takes_context
        self._docstring = inspect.getdoc(function) or ""
        self.description = " ".join(get_docstring_summary(self._docstring).split())
        self.is_async = inspect.iscoroutinefunction(function)

    def build_schema(self) -> JsonObject:
        from pydantic import TypeAdapter
        from pydantic.json_schema import GenerateJsonSchema

        class SchemaWithoutTitles(GenerateJsonSchema):
            def field_title_should_be_set(self, schema: Any) -> bool:
                return False

        schema = TypeAdapter(self._schema_source).json_schema(schema_generator=SchemaWithoutTitles)
        for name, description in parse_parameter_docs(self._docstring).items():
            schema["properties"].get(name, {}).setdefault("description", description)
        return schema

    def __call__(self, /, *context: object, **arguments: Any) -> Any:
        if self._takes_context:
            return self._function(*context, **self._call_with_conversion(**arguments))
        return self._call_with_conversion(**arguments)

    @cached_property
    def _schema_source(self) -> Any:
        """The function, or one with the same parameters except the context, which returns its arguments."""
        if not self._takes_context:
            return self._function

        def collect_arguments(**arguments: Any) -> JsonObject:
            return arguments

        _, *parameters = inspect.signature(self._function).parameters.values()
        # Pydantic derives the schema and the conversions from the signature and the annotations.
        vars(collect_arguments)["__signature__"] = inspect.Signature(parameters)
        collect_arguments.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return collect_arguments

    @cached_property
    def _call_with_conversion(self) -> Callable[..., Any]:
        """A function that calls `_schema_source` with JSON values converted to the annotated types, such as paths."""
        from pydantic import validate_call

        converting_function: Callable[..., Any] = validate_call(self._schema_source)
        return converting_function
