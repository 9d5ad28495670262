"""Reads the description, the parameters and the calling convention of a Python script from its syntax tree."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from toolcrib.items.parsing.annotation_schema import AnnotationConverter, Parameter, get_field_options, get_node_name
from toolcrib.json_types import JsonObject

_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_DOCSTRING_SECTION = re.compile(r"^(?:Args|Arguments|Parameters|Returns|Raises):\s*$|^:param ", re.MULTILINE)
_ARGS_SECTION_REGEX = r"(?m)^(?:Args|Arguments|Parameters):\s*\n((?:[ \t]+.*\n?)*)"
# These match `    width (int): text` and `:param int width: text`, each with its indented continuation lines.
_ARGS_ENTRY_REGEX = r"(?m)^(?P<indent>[ \t]+)(?P<name>\w+)(?: \(.*?\))?: *(?P<text>.*(?:\n(?P=indent)[ \t]+.*)*)"
_PARAM_ENTRY_REGEX = r"(?m)^:param (?:\S+ )?(?P<name>\w+): *(?P<text>.*(?:\n[ \t]+.*)*)"
_COMMAND_LINE_ACCESS = re.compile(r"\b(argv|parse_args|parse_known_args|docopt|fileinput)\b|\bARG_")
# Matches annotations such as `list[str] | None`, which decoded JSON satisfies without conversion.
_JSON_NATIVE_ANNOTATION = re.compile(r"(str|int|float|bool|None|Any|list|dict(\[str,|(?!\[))|[\[\] |])*")
# Functions that call their argument with values from the command line, such as `typer.run` and `fire.Fire`.
_LAUNCHER_NAMES = ("run", "Fire", "cli", "dispatch_command")
_CLI_DECORATOR_NAMES = {"command", "group", "callback"}
_DATA_NODE_TYPES = (ast.Dict, ast.DictComp, ast.List, ast.ListComp, ast.JoinedStr)


@dataclass(frozen=True)
class PythonSource:
    description: str
    has_main: bool
    # The schema of the parameters of `main` if Toolcrib calls it, or None if the file runs as a program.
    schema: JsonObject | None = None
    # The source text, by parameter name, of each annotation that requires converting the JSON value.
    annotations: dict[str, str] = field(default_factory=dict)
    # The source text, by parameter name, of each default that is a `Field(...)`.
    field_defaults: dict[str, str] = field(default_factory=dict)
    # If Toolcrib calls `main`, the line at which loading the file would call it too.
    unguarded_call_line: int | None = None


def parse_python_source(source: str, file: str) -> PythonSource:
    """Analyze `source` without running it. Raise `SyntaxError` if it does not parse."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, file)
    main = next((node for node in reversed(tree.body) if isinstance(node, _FunctionNode) and node.name == "main"), None)
    module_docstring = ast.get_docstring(tree) or ""
    if main is None:
        return PythonSource(get_docstring_summary(module_docstring), has_main=False)
    main_docstring = ast.get_docstring(main) or ""
    description = get_docstring_summary(module_docstring) or get_docstring_summary(main_docstring)
    unguarded_call_line = _find_direct_call(tree) or _find_launcher_call(tree, main)
    if _runs_as_program(tree, main, source, has_unguarded_call=unguarded_call_line is not None):
        return PythonSource(description, has_main=True)

    parameters = _list_parameters(main.args, parse_parameter_docs(f"{module_docstring}\n{main_docstring}"))
    annotations = {
        parameter.name: ast.unparse(parameter.annotation) for parameter in parameters if parameter.annotation
    }
    return PythonSource(
        description,
        has_main=True,
        schema=AnnotationConverter(tree).convert_parameters(parameters, allow_additional=main.args.kwarg is not None),
        annotations={name: text for name, text in annotations.items() if not _JSON_NATIVE_ANNOTATION.fullmatch(text)},
        field_defaults={
            parameter.name: ast.unparse(parameter.default)
            for parameter in parameters
            if parameter.default and get_field_options(parameter.default) is not None
        },
        unguarded_call_line=unguarded_call_line,
    )


def parse_parameter_docs(docstring: str) -> dict[str, str]:
    """Return the descriptions in the `Args:` section or the `:param name:` lines of `docstring`, by parameter name."""
    section = re.search(_ARGS_SECTION_REGEX, docstring)
    entries = list(re.finditer(_ARGS_ENTRY_REGEX, section[1])) if section else []
    entries += re.finditer(_PARAM_ENTRY_REGEX, docstring)
    return {entry["name"]: " ".join(entry["text"].split()) for entry in entries}


def get_docstring_summary(docstring: str) -> str:
    """Return the text of `docstring` before its first section."""
    return _DOCSTRING_SECTION.split(docstring)[0].strip()


def _runs_as_program(tree: ast.Module, main: _FunctionNode, source: str, *, has_unguarded_call: bool) -> bool:
    """Return True if the script starts `main` itself, and running it that way loses no argument or result.

    An unguarded call is one at module level that is outside `if __name__ == "__main__":`.
    """
    if not has_unguarded_call and not any(map(_is_main_guard, tree.body)):
        return False
    # Click and Typer fill in the parameters from the command line.
    if _CLI_DECORATOR_NAMES & set(map(get_node_name, main.decorator_list)) or "typer.run(main" in source:
        return True
    reads_command_line = _COMMAND_LINE_ACCESS.search(source) is not None
    signature = main.args
    parameters = (*signature.posonlyargs, *signature.args, signature.vararg, *signature.kwonlyargs, signature.kwarg)
    names = [parameter.arg for parameter in parameters if parameter]
    if not names:
        return has_unguarded_call or reads_command_line or not _returns_data(main)
    # `main(argv)` takes the command line, and `main(args)` takes the result of parsing it.
    return names == ["argv"] or (reads_command_line and (has_unguarded_call or names == ["args"]))


def _is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)


def _walk_executed_nodes(body: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yield the nodes in `body` at any depth, except definitions and the content of a `__main__` guard."""
    pending = list(body)[::-1]
    while pending:
        node = pending.pop()
        if not isinstance(node, _FunctionNode | ast.ClassDef | ast.Lambda) and not _is_main_guard(node):
            yield node
            pending += ast.iter_child_nodes(node)


def _iter_unguarded_calls(tree: ast.Module) -> Iterator[ast.Call]:
    return (node for node in _walk_executed_nodes(tree.body) if isinstance(node, ast.Call))


def _is_main_reference(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "main"


def _find_direct_call(tree: ast.Module) -> int | None:
    """Return the line of an unguarded call of `main`."""
    return next((call.func.lineno for call in _iter_unguarded_calls(tree) if _is_main_reference(call.func)), None)


def _find_launcher_call(tree: ast.Module, main: _FunctionNode) -> int | None:
    """Return the line of an unguarded call that starts `main` with arguments from the command line.

    That is `typer.run(main)` and its equivalents, or `app()` where `main` is decorated with `@app.command()`.
    """
    decorators = [node.func for node in main.decorator_list if isinstance(node, ast.Call)]
    app_names = {get_node_name(node.value) for node in decorators if isinstance(node, ast.Attribute)}
    for call in _iter_unguarded_calls(tree):
        launches_main = get_node_name(call) in _LAUNCHER_NAMES and any(map(_is_main_reference, call.args))
        if launches_main or (isinstance(call.func, ast.Name) and call.func.id in app_names):
            return call.lineno
    return None


def _returns_data(main: _FunctionNode) -> bool:
    """Return True if `main` evidently returns a result, and not None or an exit status."""
    if get_node_name(main.returns).lower() in ("dict", "list", "str"):
        return True
    returned_values = (node.value for node in _walk_executed_nodes(main.body) if isinstance(node, ast.Return))
    return any(isinstance(value, _DATA_NODE_TYPES) for value in returned_values)


def _list_parameters(signature: ast.arguments, descriptions: dict[str, str]) -> list[Parameter]:
    positional = [*signature.posonlyargs, *signature.args]
    # `defaults` belongs to the last positional parameters.
    missing_defaults = [None] * (len(positional) - len(signature.defaults))
    defaults = [*missing_defaults, *signature.defaults, *signature.kw_defaults]
    return [
        Parameter(node.arg, node.annotation, default, descriptions.get(node.arg, ""))
        for node, default in zip([*positional, *signature.kwonlyargs], defaults, strict=True)
    ]
