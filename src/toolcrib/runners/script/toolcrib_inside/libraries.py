"""Imports a tool's libraries in the warm process, and keeps their random numbers from repeating in its children."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .messages import PreloadPlan

# The excluded modules have side effects on import.
_STANDARD_MODULES = set(getattr(sys, "stdlib_module_names", ())) - {"antigravity", "idlelib", "readline", "this"}
_PIPE_CAPACITY_BYTES = 1 << 16
_MAX_REPORT_BYTES = 1 << 15


class LibraryPreloader:
    """Imports libraries in the warm process, so that each forked child starts with them loaded.

    Libraries import their submodules on first use, so each child reports its imports for the next one to inherit.
    """

    def __init__(self, plan: PreloadPlan) -> None:
        self._pending_modules = plan["modules"]
        self._packages = set(plan["packages"] or ())
        self._uses_reports = plan["packages"] is not None
        self._attempted_modules: set[str] = set()
        self._loaded_module_count = len(sys.modules)
        self._seed_functions: list[Callable[[], object]] = []
        self._report_read_end, self._report_write_end = os.pipe()
        os.set_blocking(self._report_read_end, False)
        os.set_blocking(self._report_write_end, False)
        self._has_preloaded = False

    def has_pending_imports(self) -> bool:
        """Read the last child's report, and return True if `import_pending` should be called."""
        try:
            reported_modules = os.read(self._report_read_end, _PIPE_CAPACITY_BYTES).decode(errors="replace").split()
        except BlockingIOError:
            return not self._has_preloaded
        if self._uses_reports:
            allowed_packages = self._packages.union(sys.modules, _STANDARD_MODULES)
            self._pending_modules += [
                name
                for name in reported_modules
                if name.partition(".")[0] in allowed_packages and name not in self._attempted_modules
            ]
        return bool(self._pending_modules)

    def import_pending(self) -> None:
        for name in self._pending_modules:
            self._attempted_modules.add(name)
            try:
                __import__(name)
            except BaseException:
                continue  # The call will raise the same error, at the tool's own line.
        sys.stdout.flush()
        sys.stderr.flush()
        self._pending_modules = []
        self._loaded_module_count = len(sys.modules)
        self._has_preloaded = True
        self._seed_functions += _find_seed_functions()
        for library in ("numpy.random", "torch"):
            if library in sys.modules and sys.modules[library].seed not in self._seed_functions:
                self._seed_functions.append(sys.modules[library].seed)

    def reseed_generators(self) -> None:
        for seed in self._seed_functions:
            seed()

    def report_imports(self, tool_directory: str) -> None:
        """Send the warm process the names of the library modules that this child has imported."""
        # One of the new modules is the script itself.
        if not self._uses_reports or len(sys.modules) <= self._loaded_module_count + 1:
            return
        names = []
        for name, module in list(sys.modules.items())[self._loaded_module_count :]:
            file = getattr(module, "__dict__", {}).get("__file__")
            if file and not file.startswith(tool_directory) and "__main__" not in name:
                names.append(name)
        os.write(self._report_write_end, " ".join([*names, ""]).encode()[:_MAX_REPORT_BYTES])


def _find_seed_functions() -> list[Callable[[], object]]:
    """Return the `seed` method of each generator created since the last `gc.freeze`.

    The `random` module reseeds its own instance after a fork.
    """
    if (random := sys.modules.get("random")) is None:
        return []
    return [value.seed for value in gc.get_objects() if type(value) is random.Random and value is not random._inst]
