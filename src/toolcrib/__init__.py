"""Toolcrib: find, write, safely run and share tools."""

import sys
from importlib import import_module
from types import TracebackType
from typing import TYPE_CHECKING, Any

from toolcrib.version import VERSION

if TYPE_CHECKING:
    from toolcrib.crib import AsyncCrib as AsyncCrib
    from toolcrib.errors import CribError as CribError
    from toolcrib.executor import ToolExecutor as ToolExecutor
    from toolcrib.library import Crib as Crib
    from toolcrib.toolbox.toolbox import Toolbox as Toolbox

__version__ = VERSION

# Imported on first use, so that the command starts fast.
_MODULE_BY_NAME = {
    "AsyncCrib": "crib",
    "Crib": "library",
    "CribError": "errors",
    "Toolbox": "toolbox.toolbox",
    "ToolExecutor": "executor",
}
__all__ = list(_MODULE_BY_NAME)


def _reject_windows() -> None:
    """Raise an `ImportError` that a host program can catch, and that is printed without a traceback otherwise."""
    import_error = ImportError(
        "Toolcrib does not run on Windows\nhint: run it inside WSL 2, which `wsl --install` sets up"
    )
    previous_hook = sys.excepthook

    def print_exception(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if error is import_error:
            print(f"error: {error}", file=sys.stderr)
        else:
            previous_hook(error_type, error, traceback)

    sys.excepthook = print_exception
    raise import_error


# Every entry point imports this module before any module that needs POSIX.
if sys.platform == "win32":
    _reject_windows()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'toolcrib' has no attribute {name!r}")
    return getattr(import_module(f"toolcrib.{_MODULE_BY_NAME[name]}"), name)
