"""Finds the libraries of a script that a worker can import once, before its calls."""

import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from toolcrib.items.models import Item
from toolcrib.runners.script.config import get_script_config
from toolcrib.runners.script.toolcrib_inside.messages import PreloadPlan

# The groups are the indentation, `a, b as c` in `import a, b as c`, and `a.b` in `from a.b import c`.
_IMPORT = re.compile(r"^([ \t]*)(?:import[ \t]+([\w., \t]+)|from[ \t]+(\w[\w.]*)[ \t]+import\b)", re.MULTILINE)
# Code that may change the behaviour of a later import, such as `os.environ["TZ"] = ...` or `sys.path.insert(...)`.
_IMPORT_STATE_CHANGE = re.compile(
    r"environ(\[[^\]]*\])?\s*[+|]?=[^=]|environ\.(setdefault|update|pop|clear)|del os\.environ|putenv"
    r"|sys\.path|sys\.modules|chdir|monkey|dotenv"
)


def find_preloadable_libraries(item: Item, include_third_party: bool) -> PreloadPlan:
    """Return the modules that the entry point imports at top level, and the packages that the tool imports anywhere.

    If the tool changes state that imports depend on, return only the modules imported before that, and no packages.
    """
    files = item.bundle.files
    entrypoint = get_script_config(item).entrypoint
    file_names = {entrypoint, *(name for name in files if name.endswith(".py"))}
    sources = {name: files[name].decode("utf-8-sig", errors="replace") for name in file_names}
    tool_packages = set()
    if item.bundle.is_directory:
        tool_packages = {part.removesuffix(".py") for name in file_names for part in PurePosixPath(name).parts}

    def is_library(module: str) -> bool:
        package = module.partition(".")[0]
        return package not in tool_packages and (include_third_party or package in sys.stdlib_module_names)

    state_changing_files = {name for name, source in sources.items() if _IMPORT_STATE_CHANGE.search(source)}
    if state_changing_files - {entrypoint}:
        return PreloadPlan(modules=[], packages=None)
    preamble = _IMPORT_STATE_CHANGE.split(sources[entrypoint], 1)[0]
    modules = [module for indent, module in _find_imports(preamble) if not indent and is_library(module)]
    if state_changing_files:
        return PreloadPlan(modules=modules, packages=None)
    packages = {module.partition(".")[0] for source in sources.values() for _, module in _find_imports(source)}
    return PreloadPlan(modules=modules, packages=sorted(filter(is_library, packages)))


def _find_imports(source: str) -> Iterator[tuple[str, str]]:
    """Yield the indentation and the module name of each import."""
    for indent, import_list, from_module in _IMPORT.findall(source):
        for clause in (import_list or from_module).split(","):
            if clause.strip():
                yield indent, clause.split()[0]
