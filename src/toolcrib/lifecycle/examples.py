"""Runs the examples in a tool's manifest as tests."""

import math
from typing import Any

import msgspec

from toolcrib.errors import CribError, ErrorCode
from toolcrib.execution.pipeline import ExecutionPipeline
from toolcrib.formatting import truncate_text
from toolcrib.items.models import Item
from toolcrib.toolbox.calls import CallContext, Caller, to_json

# These mean that the tool is faulty. Any other error means that it was not allowed to run, and is raised as it is.
_EXAMPLE_FAILURE_CODES = (ErrorCode.FAILED, ErrorCode.TIMEOUT, ErrorCode.INVALID, ErrorCode.LIMIT)
_MAX_RESULT_LENGTH = 300


async def run_examples(pipeline: ExecutionPipeline, item: Item, caller: Caller, parent: CallContext | None) -> int:
    """Return the number of examples, or raise `invalid` with every failure. The signature of `item` is not checked."""
    examples = item.manifest.examples
    failures = []
    for number, example in enumerate(examples, 1):
        label = f"example {number} {truncate_text(to_json(example.arguments))}"
        try:
            # `draft` selects this item even if another one shadows its id.
            reply = await pipeline.call_tool(item.id, example.arguments, caller, parent=parent, draft=item)
        except CribError as error:
            if error.code not in _EXAMPLE_FAILURE_CODES:
                raise
            failures.append(f"{label}: {error.message}")
            continue
        result = reply.get("result")
        if example.result is not msgspec.UNSET and not _is_equivalent(example.result, result):
            expected, actual = (truncate_text(to_json(value), _MAX_RESULT_LENGTH) for value in (example.result, result))
            failures.append(f"{label}: expected {expected}, got {actual}")
    if failures:
        message = "\n  ".join([f"{len(failures)} of {item.id}'s {len(examples)} examples failed:", *failures])
        raise CribError(ErrorCode.INVALID, message, "correct the tool or its `examples`", examples=failures)
    return len(examples)


def _is_equivalent(expected: Any, actual: Any) -> bool:
    """Compare JSON values, ignoring floating-point rounding and trailing newlines."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return expected.keys() == actual.keys() and all(_is_equivalent(expected[key], actual[key]) for key in expected)
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_is_equivalent, expected, actual, strict=True))
    if {type(expected), type(actual)} in ({float}, {int, float}):
        return math.isclose(expected, actual, rel_tol=1e-9)
    if isinstance(expected, str) and isinstance(actual, str):
        return expected.rstrip("\n") == actual.rstrip("\n")
    return type(expected) is type(actual) and bool(expected == actual)
