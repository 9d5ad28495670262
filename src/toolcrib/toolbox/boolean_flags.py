"""Chooses the command-line flags for a program's boolean argument. `false` is never omitted if it would become true."""

import re
from functools import lru_cache
from pathlib import PurePosixPath

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import Item
from toolcrib.toolbox.arguments import get_schema_defaults
from toolcrib.toolbox.python_options import CommandOption, find_options

_SOURCE_SUFFIXES = (".py", ".sh", ".bash", ".js", ".mjs", ".cjs", ".ts")
# These parsers accept `--no-NAME` for every boolean option.
_NEGATING_PARSER = re.compile(r"""\ballowNegative\s*:\s*true|["'](yargs|minimist)[/"']""")


def get_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def get_variable_name(name: str) -> str:
    return "ARG_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper()


@lru_cache(maxsize=1024)
def get_boolean_argv(item: Item, name: str, value: bool) -> tuple[str, ...]:
    """Return the arguments that set the parameter `name` to `value`. Raise `invalid` if the program has none."""
    options = _get_options(item, name)
    may_default_to_true = any(option.may_default_to_true for option in options)
    # A separate option with its own destination, as in `add_argument("--no-delete", action="store_true")`.
    has_negated_option = bool(_get_options(item, f"no_{name}"))
    if value:
        for option in options:
            if option.true_argv:
                return option.true_argv
        # No declared flag selects true. If true is the default, no flag is needed.
        is_implied = may_default_to_true if options else has_negated_option
        return () if is_implied else (get_flag(name),)
    manifest_default = get_schema_defaults(item.schema).get(name) is True
    for option in options:
        if option.false_argv and (may_default_to_true or manifest_default or not option.takes_value):
            return option.false_argv
    source = "\n".join(_get_sources(item))
    # The program reads the value from its `ARG_*` environment variable, so it needs no flag.
    if re.search(rf"\b{get_variable_name(name)}\b", source):
        return ()
    negated_flag = get_flag(f"no_{name}")
    if has_negated_option:
        return (negated_flag,)
    if options:
        if may_default_to_true:
            raise _build_no_negation_error(item, name)
        return ()
    # The flag ends a string literal or a `case` pattern, unlike one that the program passes to another command.
    if re.search(rf"""["'`|(\s]{re.escape(negated_flag)}["'`|)]""", source):
        return (negated_flag,)
    if manifest_default or _has_true_default(source, name):
        if _NEGATING_PARSER.search(source):
            return (negated_flag,)
        raise _build_no_negation_error(item, name)
    return ()


def is_boolean_flag(item: Item, name: str) -> bool:
    """Return True if the program's source shows that the option for the parameter `name` takes no value."""
    if options := _get_options(item, name) or _get_options(item, f"no_{name}"):
        return not any(option.takes_value for option in options)
    negated_flag = re.escape(get_flag(f"no_{name}"))
    return any(re.search(rf"""{negated_flag}["'`|)]""", text) for text in _get_sources(item))


def _has_true_default(source: str, name: str) -> bool:
    """Match `name: {default: true}` or `.option("name", {default: true})`, and a field `name: bool = True`."""
    key = r"\b" + "[-_]?".join(map(re.escape, re.split("[-_]", name)))
    pattern = rf"""{key}["']?\s*[:,]\s*\{{[^{{}}]*\bdefault\s*:\s*true\b|{key}\s*:\s*bool\s*=\s*true\b"""
    return re.search(pattern, source, re.IGNORECASE) is not None


def _build_no_negation_error(item: Item, name: str) -> CribError:
    message = f"{item.id} cannot take {name}=false: the option defaults to true, and the program has no negation of it"
    hint = f"update the program to accept {get_flag(f'no_{name}')} or to read ${get_variable_name(name)}"
    return CribError(ErrorCode.INVALID, message, hint)


def _get_options(item: Item, name: str) -> list[CommandOption]:
    """Return the declarations of `name` in the first source file that has any."""
    name = name.replace("-", "_")
    matches = ([option for option in options if name in option.names] for options in _parse_sources(item))
    return next(filter(None, matches), [])


@lru_cache(maxsize=64)
def _parse_sources(item: Item) -> list[list[CommandOption]]:
    return [find_options(text) for text in _get_sources(item)]


@lru_cache(maxsize=64)
def _get_sources(item: Item) -> list[str]:
    """Return the entry point's text, then that of each source file that it references, directly or indirectly.

    A skill's scripts share one bundle, so an unreferenced file may be another program.
    """
    files, entrypoint = item.bundle.files, item.config["entrypoint"]
    remaining = [PurePosixPath(name) for name in files if name != entrypoint and name.endswith(_SOURCE_SUFFIXES)]
    sources = [files[entrypoint].decode("utf-8-sig", "replace")]
    # `sources` grows during the loop, so that indirect references are followed.
    for text in sources:
        words = set(re.findall(r"[\w-]+", text))
        referenced = [path for path in remaining if _get_module_name(path) in words]
        remaining = [path for path in remaining if path not in referenced]
        sources.extend(files[str(path)].decode("utf-8-sig", "replace") for path in referenced)
    return sources


def _get_module_name(path: PurePosixPath) -> str:
    return path.parent.name if path.stem == "__init__" else path.stem
