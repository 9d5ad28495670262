"""Analyses the Python that an agent wrote and rewrites it for the Monty interpreter. Every line keeps its number.

A snippet is the code of one `run_code` call. A workflow is a saved tool, whose code has a `main` function.
"""

import ast
import re
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from toolcrib.errors import CribError, ErrorCode
from toolcrib.runners.code.prelude import ARGUMENTS_VARIABLE, GATHER_FUNCTION

SNIPPET_NAME = "run_code"
_MAX_SOURCE_LENGTH = 200_000
# Matches code that is wrapped in a Markdown code block. The groups keep every line break before the last line.
_MARKDOWN_FENCE = re.compile(r"\A(\s*)```\w*(\n.*\n)\s*```\s*\Z", re.DOTALL)
_FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_BranchNode = ast.If | ast.IfExp | ast.Try | ast.Match


@dataclass(frozen=True, kw_only=True)
class Program:
    # The name that errors use: `SNIPPET_NAME` or a workflow's id.
    name: str
    original_lines: list[str]
    # The rewritten source that Monty runs.
    source: str
    # If False, a failed call that did not end the program was never awaited.
    can_catch_errors: bool
    # The tools that a workflow calls by a literal id.
    called_tool_ids: tuple[str, ...] = ()
    # Those that it calls outside every branch and `try`. Their grants are requested before it runs.
    required_tool_ids: tuple[str, ...] = ()
    # Only the top-level imports of a workflow, each on its original line.
    import_source: str = ""


def parse_snippet(code: str) -> Program:
    """Return a program whose result is its last expression, or the value that its last line assigns to `result`."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    code = _MARKDOWN_FENCE.sub(r"\1\2", code)
    # A model may indent the whole snippet.
    if code.lstrip("\n")[:1].isspace():
        code = textwrap.dedent(code)
    statements = _parse_statements(code, SNIPPET_NAME)
    _require_awaited_calls(statements, SNIPPET_NAME)
    lines = _rewrite_for_monty(code, statements)
    match statements[-1:]:
        case [ast.Assign(targets=[ast.Name(id="result")]) | ast.AnnAssign(target=ast.Name(id="result"))]:
            lines.append("result")
    return Program(
        name=SNIPPET_NAME,
        original_lines=code.split("\n"),
        source="\n".join(lines),
        can_catch_errors=_can_catch_errors(statements),
    )


def parse_workflow(name: str, code: str) -> Program:
    """Return a program that calls `main` with the tool's arguments. The author's own test call of `main` is removed."""
    all_statements = _parse_statements(code, name)
    main_function = _find_main_function(all_statements)
    if main_function is None:
        hint = "put the code in `async def main(...)`, with its types"
        raise CribError(ErrorCode.INVALID, f"{name} has no `main`", hint)
    test_statements = _find_test_statements(all_statements)
    statements = [statement for statement in all_statements if statement not in test_statements]
    _require_awaited_calls(statements, name)

    lines = _rewrite_for_monty(code, all_statements)
    for statement in test_statements:
        line_range = slice(statement.lineno - 1, statement.end_lineno)
        lines[line_range] = [""] * len(lines[line_range])
    main_call = f"main(**{ARGUMENTS_VARIABLE})"
    lines.append(f"await {main_call}" if isinstance(main_function, ast.AsyncFunctionDef) else main_call)

    tool_calls = _find_literal_tool_calls(statements)
    conditional_calls = _find_literal_tool_calls(
        node for node in _walk_nodes(statements) if isinstance(node, _BranchNode)
    )
    return Program(
        name=name,
        original_lines=code.split("\n"),
        source="\n".join(lines),
        can_catch_errors=_can_catch_errors(statements),
        called_tool_ids=tuple(dict.fromkeys(tool_calls.values())),
        required_tool_ids=tuple(tool_id for call, tool_id in tool_calls.items() if call not in conditional_calls),
        import_source=_extract_imports(statements),
    )


def _parse_statements(code: str, name: str) -> list[ast.stmt]:
    if len(code) > _MAX_SOURCE_LENGTH:
        message = f"{name} is over {_MAX_SOURCE_LENGTH} characters long"
        raise CribError(ErrorCode.LIMIT, message, "fetch data with `call` instead")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line_number = getattr(error, "lineno", None) or 1
        message = f"{name}, line {line_number}: SyntaxError: {getattr(error, 'msg', 'it is nested too deeply')}"
        raise CribError(ErrorCode.INVALID, message, "correct that line; nothing was run", line=line_number) from error


def _find_main_function(statements: list[ast.stmt]) -> _FunctionNode | None:
    functions = (statement for statement in reversed(statements) if isinstance(statement, _FunctionNode))
    return next((function for function in functions if function.name == "main"), None)


def _find_test_statements(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Return the top-level statements with which the author tries out `main`, such as `print(await main(1))`.

    They are each statement that calls `main` and those after it, except for definitions, imports, and assignments that
    neither call a tool nor use a variable of a test statement.
    """
    test_statements: list[ast.stmt] = []
    test_variables: set[str] = set()
    for statement in statements:
        if isinstance(statement, _FunctionNode | ast.ClassDef | ast.Import | ast.ImportFrom):
            continue
        is_independent_assignment = (
            isinstance(statement, ast.Assign | ast.AnnAssign)
            and test_variables.isdisjoint(_list_variables(statement, ast.Load))
            and not any(_find_calls(statement, "call"))
        )
        if any(_find_calls(statement, "main")) or (test_statements and not is_independent_assignment):
            test_statements.append(statement)
            test_variables |= _list_variables(statement, ast.Store)
    return test_statements


def _list_variables(statement: ast.stmt, usage: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, usage)}


def _extract_imports(statements: list[ast.stmt]) -> str:
    lines = [""] * max(statement.lineno for statement in statements)
    for statement in statements:
        is_from_import = isinstance(statement, ast.ImportFrom) and statement.module != "__future__"
        if is_from_import or isinstance(statement, ast.Import):
            lines[statement.lineno - 1] += f"{ast.unparse(statement)};"
    return "\n".join(lines)


def _can_catch_errors(statements: list[ast.stmt]) -> bool:
    """Return True if the code has a `try`, or passes `return_exceptions` as to `asyncio.gather`."""
    return any(
        isinstance(node, ast.Try) or getattr(node, "arg", "") == "return_exceptions" for node in _walk_nodes(statements)
    )


def _find_literal_tool_calls(roots: Iterable[ast.AST]) -> dict[ast.Call, str]:
    """Return the tool id of each `call(...)` under `roots` whose first argument is a literal."""
    tool_ids = {}
    for root in roots:
        for call in _find_calls(root, "call"):
            if call.args and isinstance(call.args[0], ast.Constant):
                tool_ids[call] = str(call.args[0].value)
    return tool_ids


def _require_awaited_calls(statements: list[ast.stmt], name: str) -> None:
    """Reject a statement that discards a coroutine, because it would never run or would fail unnoticed."""
    nodes = list(_walk_nodes(statements))
    async_functions = {"call", "asyncio.gather", "asyncio.create_task"}
    async_functions |= {node.name for node in nodes if isinstance(node, ast.AsyncFunctionDef)}
    async_functions -= {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    for node in nodes:
        # `_find_calls` yields the outermost call first, so this matches a statement that is only such a call.
        if isinstance(node, ast.Expr) and next(_find_calls(node, *async_functions), None) is node.value:
            message = f"{name}, line {node.lineno}: this call is never awaited"
            raise CribError(ErrorCode.INVALID, message, "put `await` before it; nothing was run", line=node.lineno)


def _rewrite_for_monty(code: str, statements: list[ast.stmt]) -> list[str]:
    """Return the lines without future imports, and with `GATHER_FUNCTION` where `return_exceptions` is passed."""
    # The column offsets in the syntax tree count UTF-8 bytes.
    lines = [line.encode() for line in code.split("\n")]
    gather_references = [
        call.func
        for statement in statements
        for call in _find_calls(statement, "asyncio.gather", "gather")
        if [keyword.arg for keyword in call.keywords] == ["return_exceptions"]
        and call.func.lineno == call.func.end_lineno
    ]
    # From right to left, so that a replacement does not move the remaining ones.
    for node in sorted(gather_references, key=lambda node: node.col_offset, reverse=True):
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = line[: node.col_offset] + GATHER_FUNCTION.encode() + line[node.end_col_offset :]
    # A future import cannot follow the prelude, and Monty evaluates no annotation anyway.
    return ["" if line.startswith(b"from __future__ import") else line.decode() for line in lines]


def _walk_nodes(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    for statement in statements:
        yield from ast.walk(statement)


def _find_calls(root: ast.AST, *function_names: str) -> Iterator[ast.Call]:
    """Yield the calls under `root` of any of `function_names`, each of which is `name` or `module.name`."""
    for node in ast.walk(root):
        match node:
            case ast.Call(func=ast.Name(id=name)) if name in function_names:
                yield node
            case ast.Call(func=ast.Attribute(value=ast.Name(id=module), attr=name)):
                if f"{module}.{name}" in function_names:
                    yield node
