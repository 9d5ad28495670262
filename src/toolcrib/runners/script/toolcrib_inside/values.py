"""Calls `main`, and converts its result or exception to JSON."""

from __future__ import annotations

import os
import sys
from _json import encode_basestring, make_encoder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from .messages import ExceptionReport


def call_function(main: Any, arguments: dict[str, Any]) -> Any:
    """Call `main`, which may be asynchronous or have positional-only parameters, and return its result."""
    positional = []
    if (code := getattr(main, "__code__", None)) and code.co_posonlyargcount:
        names = code.co_varnames[: code.co_argcount]
        # `__defaults__` belongs to the last parameters, so pair them from the end.
        defaults = dict(zip(names[::-1], (main.__defaults__ or ())[::-1]))
        for name in names[: code.co_posonlyargcount]:
            positional.append(arguments.pop(name) if name in arguments else defaults[name])
    result = main(*positional, **arguments)
    if hasattr(type(result), "__await__") or hasattr(type(result), "__aiter__"):
        import asyncio

        return asyncio.run(_awaited(result))
    return result


# This name appears in the traceback of an asynchronous `main`.
async def _awaited(result: Any) -> Any:
    result = await result if hasattr(type(result), "__await__") else result
    return [element async for element in result] if hasattr(type(result), "__aiter__") else result


def clear_namespace(namespace: dict[str, Any]) -> None:
    """Drop a module's values, newest first, so that a wrapper closes before the file beneath it."""
    for name in reversed(list(namespace)):
        if name != "__builtins__":
            namespace[name] = None


def _to_json_compatible(value: Any) -> Any:
    """Convert a value that scripts commonly return to a type that JSON can encode."""
    # Types are matched by name, so that pandas and NumPy need not be imported.
    type_names = {base.__name__ for base in type(value).__mro__}
    if type_names & {"NAType", "NaTType"}:
        return None
    if "NDFrame" in type_names:
        return _convert_data_frame(value) if "DataFrame" in type_names else _convert_series(value)
    if type_names & {"ndarray", "generic"} and value.dtype.str.endswith("[ns]"):
        # NumPy would convert these timestamps to integers.
        return value.astype(value.dtype.str.replace("ns", "us")).tolist()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    for method in ("isoformat", "to_dicts", "to_dict", "tolist", "__fspath__"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "__dataclass_fields__"):
        return {field.name: getattr(value, field.name) for field in sys.modules["dataclasses"].fields(value)}
    if "Enum" in type_names:
        return value.value
    if type_names & {"Decimal", "Fraction", "UUID", "timedelta", "IPv4Address", "IPv6Address"}:
        return str(value)
    if hasattr(value, "keys"):
        return dict(value)
    if hasattr(value, "__iter__") and not isinstance(value, (bytes, bytearray)):
        return list(value)
    hint = "write files to $TOOLCRIB_SCRATCH" if isinstance(value, (bytes, bytearray)) else "return a dict or a str"
    raise TypeError(f"main returned a {type(value).__name__}, which is not JSON; {hint}")


def _convert_data_frame(frame: Any) -> Any:
    """Return the rows of a pandas frame. Its index, such as a group key, is kept unless it only numbers the rows."""
    index = frame.index
    # The dtype kinds `i` and `u` are signed and unsigned integers.
    is_row_numbers = index.names == [None] and index.dtype.kind in "iu"
    if not is_row_numbers and not all(name is not None and name in frame.columns for name in index.names):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise TypeError("main returned a DataFrame in which two columns have one name; rename one")
    return frame.to_dict("records")


def _convert_series(series: Any) -> Any:
    return series.to_dict() if series.index.is_unique else list(series.items())


def encode_json(value: Any) -> bytes:
    """Return `value` as JSON. If the encoder rejects a dictionary key, convert the keys and encode it again."""
    # An iterator yields its items only once, so the second attempt reuses the first attempt's conversions.
    # Each entry also holds the original object, so that its `id` is not reused.
    converted: dict[int, tuple[Any, Any]] = {}
    in_progress = []

    def convert(element: Any) -> Any:
        if id(element) not in converted:
            in_progress.append(element)
            converted[id(element)] = (element, _to_json_compatible(element))
            in_progress.pop()
        return converted[id(element)][1]

    try:
        text = _dump_json(value, convert)
    except TypeError:
        # The encoder's own TypeError is about a key. One from a conversion may come from the tool's generator.
        if in_progress:
            raise
        text = _dump_json(_convert_keys(value, convert), convert)
    return text.encode(errors="replace")


def _dump_json(value: Any, convert: Callable[[Any], Any]) -> str:
    """Encode with the C encoder directly. `json` imports `re`, which would slow each start and each fork."""
    # The arguments are markers, default, encoder, indent, two separators, sort_keys, skipkeys and allow_nan.
    return "".join(make_encoder({}, convert, encode_basestring, None, ":", ",", False, False, True)(value, 0))


def _convert_keys(value: Any, convert: Callable[[Any], Any]) -> Any:
    """Return `value` with its dictionary keys converted, such as dates or NumPy integers, which the encoder rejects."""
    if isinstance(value, dict):
        keys = [_convert_keys(key, convert) for key in value]
        keys = [_dump_json(key, convert) if isinstance(key, (list, dict)) else key for key in keys]
        return {key: _convert_keys(element, convert) for key, element in zip(keys, value.values())}
    if isinstance(value, (list, tuple)):
        return [_convert_keys(element, convert) for element in value]
    return value if value is None or isinstance(value, (str, int, float)) else _convert_keys(convert(value), convert)


def report_exception(error: BaseException, root: str) -> ExceptionReport:
    """Print the traceback without this package's leading frames, and return a report that locates it under `root`."""
    import traceback

    trace = error.__traceback__
    while trace and trace.tb_frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        trace = trace.tb_next
    traceback.print_exception(type(error), error, trace, file=sys.__stderr__)
    report: ExceptionReport = {"type": type(error).__name__, "message": str(error)}
    if tool_frames := [frame for frame in traceback.extract_tb(trace) if frame.filename.startswith(root)]:
        report["file"] = tool_frames[-1].filename[len(root) + 1 :]
        report["line"] = tool_frames[-1].lineno
        report["source"] = tool_frames[-1].line
    return report
