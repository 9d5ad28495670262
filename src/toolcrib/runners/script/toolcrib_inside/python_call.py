"""Runs a Python script in a forked child, and performs only the observable parts of interpreter shutdown."""

from __future__ import annotations

import atexit
import gc
import os
import site
import sys

from . import values
from .libraries import LibraryPreloader
from .system import has_children, libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

    from .messages import CallRequest, CallResult, WorkerSetup

_WARM_UP_CODE = compile(
    "def main(a: int = 0) -> dict:\n return {'a': [a + 1, 1.5, str(a)]}", "", "exec", dont_inherit=True
)


class PythonCall:
    """Created once in the warm process. Each forked child calls `prepare_child`, and then `run_request`."""

    def __init__(self, setup: WorkerSetup, result_pipe: int) -> None:
        self._setup = setup
        self._result_pipe = result_pipe
        self._entrypoint: str = setup["entrypoint"]
        self._flush_c_streams = libc.fflush
        self._module_name = self._choose_module_name() if setup["calls_main"] else "__main__"
        self._code: CodeType | SyntaxError
        try:
            with open(self._entrypoint, "rb") as source:
                self._code = compile(source.read(), self._entrypoint, "exec", dont_inherit=True)
        except SyntaxError as error:
            self._code = error
        # Define `exit` and `quit`, which `python -S` omits.
        site.setquit()
        self._convert_arguments = None
        if setup["annotations"] or setup["field_defaults"]:
            from .parameters import convert_arguments

            self._convert_arguments = convert_arguments
        self.preloader = LibraryPreloader(setup["preload"])

    def _choose_module_name(self) -> str:
        """Return the file's stem, by which another process can import it, unless that would shadow a library."""
        name = os.path.splitext(os.path.basename(self._entrypoint))[0]
        is_taken = name in sys.modules or any(finder.find_spec(name, None) for finder in sys.meta_path)
        return "__tool__" if is_taken or "." in name else name

    def prepare_child(self) -> None:
        """Do everything that does not depend on the request."""
        self.preloader.reseed_generators()
        sys.path[:] = [*self._setup["sys_path_prefix"], *sys.path, *self._setup["sys_path_suffix"]]
        sys.argv = [self._entrypoint]
        self._pid = os.getpid()
        self._module = sys.modules[self._module_name] = type(sys)(self._module_name)
        self._module.__file__ = self._entrypoint
        # The first write to each page causes a copy-on-write fault, so a dummy call takes those faults in advance.
        # The rest of this method runs the same code as a real call, and discards the results.
        namespace: dict[str, Any] = {}
        exec(_WARM_UP_CODE, namespace)
        values.encode_json({"result": values.call_function(namespace["main"], {"a": 1})})
        values.clear_namespace(namespace)
        gc.collect()
        has_children()
        self._flush_streams()

    def run_request(self, request: CallRequest) -> None:
        """Run the script and write its `CallResult` to the result pipe."""
        try:
            result_json = values.encode_json(self._run_script(request))
        except BaseException as error:
            result_json = values.encode_json({"error": values.report_exception(error, self._setup["root"])})
        self._run_shutdown_steps()
        # A process that the script forked also returns to here.
        if os.getpid() == self._pid:
            # The reply need not wait for this process to exit, unless one of its children is still running.
            unsent = memoryview((b"-" if has_children() else b"+") + result_json + b"\n")
            while unsent:
                unsent = unsent[os.write(self._result_pipe, unsent) :]
            self.preloader.report_imports(self._setup["root"])

    def _run_script(self, request: CallRequest) -> CallResult:
        if isinstance(self._code, SyntaxError):
            raise self._code
        if not self._setup["calls_main"]:
            sys.argv += request["argv"]
            os.environ.update(request["env"])
        try:
            exec(self._code, self._module.__dict__)
            if self._setup["calls_main"]:
                return {"result": self._call_main(request["arguments"])}
        except SystemExit as system_exit:
            if isinstance(system_exit.code, int):
                return {"exit": system_exit.code}
            if system_exit.code is not None:
                print(system_exit.code, file=sys.stderr)
                return {"exit": 1}
        return {"exit": 0}

    def _call_main(self, arguments: dict[str, Any]) -> Any:
        if self._convert_arguments:
            self._convert_arguments(
                arguments, self._setup["annotations"], self._setup["field_defaults"], vars(self._module)
            )
        return values.call_function(self._module.main, arguments)

    def _run_shutdown_steps(self) -> None:
        """Wait for threads, run exit handlers, and close the files that the tool left open."""
        if "threading" in sys.modules:
            sys.modules["threading"]._shutdown()
        atexit._run_exitfuncs()
        self._flush_streams()
        for name in (self._module_name, *self._setup["tool_modules"]):
            module = sys.modules.get(name)
            if (getattr(module, "__file__", None) or "").startswith(self._setup["root"]):
                values.clear_namespace(vars(module))
        gc.collect()
        self._flush_streams()

    def _flush_streams(self) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__):
            try:
                stream.flush()  # type: ignore[union-attr]
            except (ValueError, AttributeError):
                continue  # The tool has closed, detached or replaced it.
        self._flush_c_streams(None)
