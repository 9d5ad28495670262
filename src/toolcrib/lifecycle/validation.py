"""The static checks that an item must pass before it is signed or published: format, syntax and executor chain."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.catalog.resolver import ItemResolver
from toolcrib.errors import CribError, ValidationProblem, build_invalid_item_error
from toolcrib.items.drafts import find_entrypoint, read_raw_fields
from toolcrib.items.languages import get_script_language
from toolcrib.items.models import Item, ItemBundle, ItemLocation
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.parsing.syntax_check import find_shellcheck_warnings, find_syntax_errors
from toolcrib.items.skills import parse_skill_scripts
from toolcrib.items.tool_manifest import ToolType
from toolcrib.lifecycle.merge_check import check_merge_resolved


class ItemValidator:
    def __init__(self, catalog: ItemCatalog, resolver: ItemResolver) -> None:
        self._catalog = catalog
        self._resolver = resolver

    def validate_bundle(self, bundle: ItemBundle, location: ItemLocation | None) -> Item:
        """Return the item with its warnings, or raise `invalid` with every problem.

        It may wait for a language's syntax checker, so call it in a thread.
        """
        check_merge_resolved(bundle, location)
        problems: list[ValidationProblem] = []
        item = None
        with _collect_problems(problems):
            item = parse_item(bundle, location)
        if bundle.item_type == "tool":
            reported_lines = {(problem.file, problem.line) for problem in problems if "syntax error" in problem.message}
            # If the manifest is unreadable, the parser has already reported that.
            with suppress(CribError):
                problems += [
                    problem
                    for problem in self._find_tool_problems(bundle, item)
                    if (problem.file, problem.line) not in reported_lines
                ]
            if item:
                with _collect_problems(problems):
                    self._resolver.resolve_executor_chain(item)
        if problems or item is None:
            raise build_invalid_item_error(bundle.id, problems)
        return replace(item, warnings=(*item.warnings, *_find_warnings(item)))

    def _find_tool_problems(self, bundle: ItemBundle, item: Item | None) -> Iterator[ValidationProblem]:
        """`item` is None if `bundle` could not be parsed."""
        if self._resolver.is_reserved_id(bundle.id):
            yield ValidationProblem(bundle.main_file, None, f"{bundle.id} is the id of a built-in; choose another")
        fields = read_raw_fields(bundle)
        executor_id = fields.get("executor")
        if item is None and isinstance(executor_id, str) and not self._executor_exists(executor_id):
            yield ValidationProblem(bundle.main_file, None, f"the executor {executor_id} of {bundle.id} does not exist")
        if fields.get("tool_type", ToolType.SCRIPT) == ToolType.SCRIPT and (script_file := find_entrypoint(bundle, {})):
            yield from find_syntax_errors(item.bundle if item else bundle, os.path.normpath(script_file), executor_id)

    def _executor_exists(self, executor_id: str) -> bool:
        return self._resolver.is_reserved_id(executor_id) or bool(self._catalog.list_locations(executor_id))


def _find_warnings(item: Item) -> list[ValidationProblem]:
    if item.item_type == "directive":
        _, script_errors = parse_skill_scripts(item)
        return [ValidationProblem(item.bundle.main_file, None, message) for message in script_errors]
    if item.tool_type == ToolType.SCRIPT and get_script_language(item) == "bash":
        return list(find_shellcheck_warnings(item.bundle, item.config["entrypoint"]))
    return []


@contextmanager
def _collect_problems(problems: list[ValidationProblem]) -> Iterator[None]:
    """Append the problems of an invalid-item error to `problems` instead of raising it."""
    try:
        yield
    except CribError as error:
        if "problems" not in error.details:
            raise
        problems += [ValidationProblem(**problem) for problem in error.details["problems"]]
