"""Finds the options that a Python program declares with argparse, optparse, Click or Typer. Nothing is run."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from toolcrib.items.parsing.annotation_schema import get_node_name

_BOOLEAN_ACTIONS = ("store_true", "store_false", "store_const", "BooleanOptionalAction")


@dataclass(frozen=True)
class CommandOption:
    """A declared command-line option, and the arguments that set it to true or false."""

    # The parameter names that it matches, with underscores.
    names: frozenset[str]
    # False only if the source shows that the option is off by default.
    may_default_to_true: bool
    # The command-line arguments that select each value, or None if the declaration has none.
    true_argv: tuple[str, ...] | None = None
    false_argv: tuple[str, ...] | None = None
    takes_value: bool = False


def find_options(source: str) -> list[CommandOption]:
    """Return the options in `source`, or none if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError, ValueError, RecursionError:
        return []
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    overrides = {
        name: value
        for call in calls
        if get_node_name(call) == "set_defaults"
        for name, value in _get_keywords(call).items()
    }
    options: list[CommandOption] = []
    for call in calls:
        if get_node_name(call) in ("add_argument", "add_option"):
            options += _read_argparse_option(call, overrides)
        elif get_node_name(call) == "option" or (get_node_name(call) == "Option" and _has_list_argument(call)):
            options += _read_click_option(call)
    if any(_imports_typer(node) for node in nodes):
        declared = {name for option in options for name in option.names}
        signatures = (node for node in nodes if isinstance(node, ast.arguments))
        options += [
            option for node in signatures for option in _read_typer_options(node) if not option.names & declared
        ]
    return options


def _read_argparse_option(call: ast.Call, overrides: dict[str, ast.expr]) -> Iterator[CommandOption]:
    flags, keywords = _get_flags(_get_strings(call.args)), _get_keywords(call)
    if not flags:
        return
    flag = flags[0]
    destination = next(iter(_get_strings([keywords.get("dest")])), _get_parameter_name(flag))
    action = next(iter(_get_strings([keywords.get("action")])), get_node_name(keywords.get("action")))
    default = overrides.get(destination, keywords.get("default"))
    may_be_true = action == "store_false" if default is None else _may_be_true(default)
    names = frozenset({destination, *map(_get_parameter_name, flags)})
    if action == "BooleanOptionalAction":
        yield CommandOption(names, may_be_true, (flag,), (f"--no-{flag[2:]}",))
    # With `--keep` and `dest="delete"`, the flag means both `delete=false` and `keep=true`.
    elif action == "store_false" or (action == "store_const" and not _may_be_true(keywords.get("const"))):
        yield CommandOption(frozenset({destination}), may_be_true, false_argv=(flag,))
        yield CommandOption(names - {destination}, False, (flag,))
    elif action in _BOOLEAN_ACTIONS:
        yield CommandOption(frozenset({destination}), may_be_true, (flag,))
        # With `dest`, the default may belong to a sibling flag, as in `--fast` and `--slow` for `mode`.
        yield CommandOption(names - {destination}, may_be_true and action == "store_true", (flag,))
    elif action in ("", "store"):
        converter = get_node_name(keywords.get("type"))
        # Without a `type` or a string default, the program would take the string "false" as true.
        # `bool("false")` is true as well, so `type=bool` gets the empty string.
        is_parsed = converter not in ("", "str") or "type" in keywords or bool(_get_strings([default]))
        true_text, false_text = {"bool": ("true", ""), "int": ("1", "0")}.get(converter, ("true", "false"))
        true_argv = (flag,) if "const" in keywords else (flag, true_text)
        yield CommandOption(names, may_be_true, true_argv, (flag, false_text) if is_parsed else None, takes_value=True)
    else:
        yield CommandOption(names, may_be_true, (flag,), takes_value=True)


def _read_click_option(call: ast.Call) -> Iterator[CommandOption]:
    match call.args:
        case [ast.List(elts=elements) | ast.Tuple(elts=elements), *_]:
            declarations = _get_strings(elements)
        case _:
            declarations = _get_strings(call.args)
    keywords = _get_keywords(call)
    flags, negations = _split_declarations(declarations)
    if not flags:
        return
    flag = flags[0]
    destination = next((text for text in declarations if text.isidentifier()), _get_parameter_name(flag))
    names = frozenset({destination, *map(_get_parameter_name, flags)})
    may_be_true = _may_be_true(keywords.get("default"))
    if negations:
        yield CommandOption(names, may_be_true, (flag,), (negations[0],))
    elif "flag_value" in keywords and not _may_be_true(keywords["flag_value"]):
        yield CommandOption(frozenset({destination}), may_be_true, false_argv=(flag,))
        yield CommandOption(names - {destination}, False, (flag,))
    elif "flag_value" in keywords or _may_be_true(keywords.get("is_flag")) or "count" in keywords:
        yield CommandOption(names, may_be_true, (flag,), takes_value="count" in keywords)
    else:
        yield CommandOption(names, may_be_true, (flag, "true"), (flag, "false"), takes_value=True)


def _read_typer_options(signature: ast.arguments) -> Iterator[CommandOption]:
    positional = [*signature.posonlyargs, *signature.args]
    pairs = [
        # `defaults` belongs to the last positional parameters.
        *zip(reversed(positional), reversed(signature.defaults), strict=False),
        *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
    ]
    for parameter, default in pairs:
        nodes = [node for root in (parameter.annotation, default) if root for node in ast.walk(root)]
        call = next((node for node in nodes if isinstance(node, ast.Call) and get_node_name(node) == "Option"), None)
        if call and call is default:
            default = _get_keywords(call).get("default", next(iter(call.args), None))
        has_boolean_default = isinstance(default, ast.Constant) and isinstance(default.value, bool)
        if not has_boolean_default and not any(isinstance(node, ast.Name) and node.id == "bool" for node in nodes):
            continue
        stem = parameter.arg.replace("_", "-")
        flags, negations = _split_declarations(_get_strings(call.args if call else []))
        if not flags:
            flags, negations = [f"--{stem}"], [f"--no-{stem}"]
        names = frozenset({parameter.arg, *map(_get_parameter_name, flags)})
        yield CommandOption(names, _may_be_true(default), (flags[0],), (negations[0],) if negations else None)


def _split_declarations(declarations: list[str]) -> tuple[list[str], list[str]]:
    """Return the flags before and after the slash in declarations such as `--delete/--keep`."""
    pairs = [declaration.partition("/") for declaration in declarations]
    return _get_flags([pair[0].strip() for pair in pairs]), _get_flags([pair[2].strip() for pair in pairs])


def _get_flags(strings: list[str]) -> list[str]:
    """Return the option strings among `strings`, long ones first."""
    return sorted((text for text in strings if text.startswith("-")), key=lambda text: not text.startswith("--"))


def _get_strings(nodes: list[ast.expr] | list[ast.expr | None]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _get_keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _has_list_argument(call: ast.Call) -> bool:
    return bool(call.args) and isinstance(call.args[0], ast.List | ast.Tuple)


def _imports_typer(node: ast.AST) -> bool:
    if isinstance(node, ast.Import):
        return any(alias.name == "typer" for alias in node.names)
    return isinstance(node, ast.ImportFrom) and node.module == "typer"


def _may_be_true(node: ast.expr | None) -> bool:
    """Return False only for a known false value. A computed one, such as from the environment, may be true."""
    if isinstance(node, ast.Constant):
        return bool(node.value)
    return node is not None and get_node_name(node) != "SUPPRESS"


def _get_parameter_name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")
