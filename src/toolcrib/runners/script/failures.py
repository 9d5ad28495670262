"""Explains why a call failed and, if the sandbox is the likely cause, which permission to add."""

import os
import re
import signal
import sys
from collections.abc import Mapping

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.permission_types.run import find_program
from toolcrib.items.tool_manifest import PermissionKind
from toolcrib.json_types import JsonObject
from toolcrib.runners.sandbox.backend import build_no_sandbox_error
from toolcrib.runners.sandbox.supervisor import START_FAILURE_PREFIX
from toolcrib.runners.sandbox.supervisor.process_tree import SIGNAL_EXIT_CODE_BASE
from toolcrib.runners.script.config import RunSettings
from toolcrib.runners.script.denial_report import DenialReport
from toolcrib.runners.script.denials import DenialExplainer
from toolcrib.runners.script.resource_usage import LimitName
from toolcrib.runners.script.worker import CallOutcome
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import to_json
from toolcrib.toolbox.schema_summary import format_signature

# How many characters of output are searched, and how many are quoted.
_MAX_SEARCHED_LENGTH = 20_000
_MAX_SEARCHED_LINE_LENGTH = 1000
_MAX_QUOTED_LENGTH = 2000
_MAX_WARNING_LENGTH = 300
# The part of a path that leads to a snapshot or to an environment's packages, and means nothing to the reader:
# `/home/ann/.ai/.cache/snapshots/<digest>/resize/` or `.../environments/<digest>/lib/python3.14/`.
_CACHE_PATH_PREFIX = re.compile(
    r"(?:^|(?<=[\s\"'(]))(?:file://)?/(?:(?! /)[^\"'\n:]){0,300}?"
    r"/(?:snapshots/[0-9a-f]{32}/[\w-]+|environments/[0-9a-f]{32}/lib/[\w.]+)/"
)
# The supervisor's report. Group 1 is the reason, and group 2 is the missing grant.
_DENIED_HOST = re.compile(r"^toolcrib sandbox: network ((\S+) is not granted.*)", re.MULTILINE)
# Landlock denies with EACCES, and Seatbelt with EPERM.
_DENIAL_CODE = "EACCES" if sys.platform == "linux" else "(?:EACCES|EPERM)"
_DENIAL_TEXT = "Permission denied" if sys.platform == "linux" else "(?:Permission denied|Operation not permitted)"
# In each pattern, group 1 is the path.
_DENIED_PATH_PATTERNS = [
    # Python: `Permission denied: '/etc/shadow'`
    re.compile(r"(?:Permission denied|Operation not permitted): (?:\w*Path\()?['\"](.+?)['\"]\)?(?: ->|$)", re.M),
    # Node: `EACCES: permission denied, open '/etc/shadow'` and `spawnSync git EACCES`
    re.compile(rf"{_DENIAL_CODE}: {_DENIAL_TEXT.lower()}, \w+ '(.+?)'"),
    re.compile(rf"spawn\w* (\S+) {_DENIAL_CODE}"),
    # The core utilities: `ls: cannot open directory '/root': Permission denied`
    re.compile(r"['\"\u2018]([^'\"\u2018\n]+)['\"\u2019][^'\"\n]{0,20}: " + _DENIAL_TEXT),
    # Shells, and utilities that do not quote: `cat: /etc/shadow: Permission denied`
    re.compile(r"(?:^|: )(?:can't read |cannot open |cannot create )?([^:\n]+): " + _DENIAL_TEXT, re.M),
]
# `jq: command not found` (a shell), `No such file or directory: 'jq'` (Python) or `spawn jq ENOENT` (Node).
_MISSING_PROGRAM = re.compile(
    r"([\w.+-]{1,99}): (?:command )?not found|No such file or directory: '([\w.+-]+)'|spawn\w* (\S+) ENOENT"
)
# A sign that the failed line was writing: the mode in `open(path, "w")`, `.write_text` or `cannot create`.
_WRITE_OPERATION = re.compile(r"""['"][wax][bt+]?['"]|\.(write|save|to_csv|unlink)|cannot (create|remove|touch)""")
# `KeyError: 'API_KEY'` (Python) or `line 3: API_KEY: unbound variable` (bash).
_MISSING_VARIABLE = re.compile(r"^KeyError: '([A-Z][A-Z\d_]+)'|: ([A-Z][A-Z\d_]+): unbound variable", re.MULTILINE)
_MISSING_PYTHON_MODULE = re.compile(r"^ModuleNotFoundError: No module named '(\w+)", re.MULTILINE)
_MISSING_NODE_MODULE = re.compile(r"Cannot find (?:module|package) '([@\w][^']*)'")
_MISSING_FILE = re.compile(r"(?:No such file or directory:|no such file or directory, \w+) '(.+?)'")
_OUT_OF_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|out of memory|allocation failed")
# `ValueError: ...`, `fatal: ...`, `run.sh: line 3: ...`, `cp: cannot stat ...` or `curl: (6) ...`.
_ERROR_LINE = re.compile(
    r"^[\w.]*(Error|Exception)\b.*:|\b(error|ERROR|fatal):|: line \d+: |: not found|No such file or directory"
    r"|^[a-z]+: (cannot|can't|invalid|unrecognized|\(\d+\)) "
)
_HINTS_BY_PATTERN = {
    "attempted relative import": "the entry point is in no package: import a module beside it as `import helper`",
    # SQLite does not name the path that was denied.
    "unable to open database file|write a readonly database": (
        "SQLite needs `read` on the database and, to change it or to read one in WAL mode, `write` on its directory"
    ),
}
_LIMIT_MESSAGES = {
    "memory_mb": "used more than {} MB of memory",
    "output_mb": "wrote more than {} MB of output",
    "file_mb": "wrote more than {} MB of files",
    "processes": "started more than {} processes",
}


class FailureAnalyzer:
    """Interprets a call's output and exit status. Secrets are masked before truncation, which could split one."""

    def __init__(
        self, denials: DenialExplainer, outcome: CallOutcome, exception: JsonObject | None, secrets: Mapping[str, str]
    ) -> None:
        """`exception` is the `ExceptionReport` that a Python script sent. The tool can forge its fields."""
        self._denials = denials
        self._tool = denials.tool
        self._item = denials.tool.item
        self._outcome = outcome
        self._secrets = secrets
        self._exception: JsonObject = mask_secrets(exception or {}, secrets)
        self._stderr = self._get_masked_tail(outcome.stderr, _MAX_SEARCHED_LENGTH)
        self._readable_stderr = _CACHE_PATH_PREFIX.sub("", self._stderr)

    def build_error(self, timeout: float) -> CribError:
        """Return the error for a call that failed."""
        error = (
            self._find_limit_error(timeout)
            or self._find_start_error()
            or self._find_argument_error()
            or self._find_denial()
            or CribError(ErrorCode.FAILED, f"{self._item.id} failed: {self._describe_cause()}", self._choose_hint())
        )
        if report := DenialReport(self._denials, self._outcome):
            report.extend_error(error)
        error.details |= {name: self._exception[name] for name in ("file", "line", "source") if name in self._exception}
        error.details["stderr"] = _get_last_lines(self._readable_stderr)
        if self._outcome.stdout:
            error.details["stdout"] = self._get_masked_tail(self._outcome.stdout, _MAX_QUOTED_LENGTH)
        if self._outcome.exit_code and not self._exception:
            error.details["exit_code"] = self._outcome.exit_code
        return error

    def build_warning_fields(self) -> JsonObject:
        """Return the fields to add to the reply of a call that succeeded. There are none unless it ignored an error."""
        if report := DenialReport(self._denials, self._outcome):
            return report.build_reply_fields(self._find_denial())
        warning = self._find_warning()
        return {"note": warning} if warning else {}

    def _find_warning(self) -> str | None:
        """Return a note for an error on stderr: a shell or a thread continues after one."""
        if denial := self._find_denial():
            return f"{denial.message}. It went on, so the result may be incomplete: {denial.hint}"
        error_lines = [line for line in self._readable_stderr.splitlines() if _ERROR_LINE.search(line)]
        if not error_lines:
            return None
        last_error = truncate_text(error_lines[-1], _MAX_WARNING_LENGTH)
        return f"it went on after an error, so the result may be incomplete: {last_error}"

    def _get_masked_tail(self, output: bytes, length: int) -> str:
        return str(mask_secrets(output.decode(errors="replace"), self._secrets))[-length:]

    def _get_exception_message(self) -> str:
        return truncate_text(str(self._exception.get("message")), _MAX_QUOTED_LENGTH)

    def _describe_cause(self) -> str:
        """Return one line: the script's exception, or else its exit status and its last error line."""
        if exception := self._exception:
            location = f" ({exception['file']}:{exception.get('line')})" if "file" in exception else ""
            return f"{exception.get('type')}: {self._get_exception_message()}".removesuffix(": ") + location
        exit_code = self._outcome.exit_code
        error_line = self._find_last_error_line()
        if exit_code == 0 or (exit_code is None and self._outcome.result_json):
            return error_line
        if exit_code is None:
            status = "its process ended"
        elif -signal.NSIG < exit_code < 0:
            status = f"killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
        else:
            status = f"exit status {exit_code}"
        return f"{status}: {error_line}" if error_line else status

    def _find_last_error_line(self) -> str:
        lines = [line.strip() for line in self._readable_stderr.splitlines() if line.strip()]
        # Node ends its report with its version, and names the error above the stack.
        lines = [line for line in lines if not line.startswith(("Node.js v", "(Use `node"))]
        exception_lines = [line for line in lines if re.match(r"\w*(Error|Exception)\b.*:", line)]
        candidates = exception_lines or lines
        return truncate_text(candidates[-1], _MAX_QUOTED_LENGTH) if candidates else ""

    def _choose_hint(self) -> str:
        if variable_hint := self._find_variable_hint():
            return variable_hint
        if match := _MISSING_PYTHON_MODULE.search(self._stderr):
            change = to_json({"dependencies": [*self._item.dependencies, "PACKAGE"]})
            return f"add the package that provides {match[1]} to `dependencies`: update with `manifest` {change}"
        if match := _MISSING_NODE_MODULE.search(self._stderr):
            return (
                f'a Node script has only its own files; with `executor = "project"`, it has the project\'s {match[1]}'
            )
        for pattern, hint in _HINTS_BY_PATTERN.items():
            if re.search(pattern, self._stderr):
                return hint
        if any(os.path.normpath(name) in self._item.bundle.files for name in _MISSING_FILE.findall(self._stderr)):
            return "the working directory is the project's: find the tool's own files from the script's path"
        return "correct the arguments, or fix the tool with an `update`; `details.stderr` has the end of its output"

    def _find_variable_hint(self) -> str | None:
        if not (match := _MISSING_VARIABLE.search(self._stderr)):
            return None
        python_key, shell_variable = match.groups()
        if python_key and "environ" not in self._stderr:
            return None
        name = python_key or shell_variable
        if any(permission.name == name for permission in self._tool.get_permissions(PermissionKind.ENV)):
            return f"{name} is granted but not set: put it in the environment, or in the project's .env file"
        # Such a variable carries one of the call's arguments, so no permission would set it.
        if name.startswith("ARG_"):
            return None
        return f"a tool inherits no variables; {self._denials.format_permission_hint(PermissionKind.ENV, name)}"

    def _find_limit_error(self, timeout: float) -> CribError | None:
        limit = self._outcome.exceeded_limit or self._infer_exceeded_limit()
        if limit is None:
            return None
        settings = self._denials.settings
        location = f"under [run] in {settings.config_file}"
        if limit == "timeout":
            hint = f"give it less to do, or raise the tool's `timeout`, up to `max_timeout` {location}"
            return CribError(ErrorCode.TIMEOUT, f"{self._item.id} was stopped after {timeout:g} s", hint)
        message = _LIMIT_MESSAGES[limit].format(getattr(settings.get_section("run", RunSettings), limit))
        hint = f"give it less to do, or raise `{limit}` {location}"
        return CribError(ErrorCode.FAILED, f"{self._item.id} {message}", hint, limit=limit)

    def _infer_exceeded_limit(self) -> LimitName | None:
        """Return the per-process limit that the kernel seems to have enforced."""
        cause = self._describe_cause()
        file_size_exit_codes = (-signal.SIGXFSZ, SIGNAL_EXIT_CODE_BASE + signal.SIGXFSZ)
        if "File too large" in cause or self._outcome.exit_code in file_size_exit_codes:
            return "file_mb"
        return "memory_mb" if _OUT_OF_MEMORY.search(cause) else None

    def _find_start_error(self) -> CribError | None:
        if self._outcome.exit_code is None and not self._exception and self._stderr.startswith(START_FAILURE_PREFIX):
            cause = self._stderr.removeprefix(START_FAILURE_PREFIX).strip()
            hint = "run `toolcrib doctor` to see what is missing"
            return build_no_sandbox_error(f"it could not be started: {cause}", hint)
        return None

    def _find_argument_error(self) -> CribError | None:
        if self._exception.get("type") != "WrongArgument":
            return None
        message = f"wrong arguments for {self._item.id}: {self._get_exception_message()}"
        return CribError(ErrorCode.INVALID, message, f"call it as {format_signature(self._item.id, self._item.schema)}")

    def _find_denial(self) -> CribError | None:
        """Return the error for a host, path or program that the sandbox seems to have denied."""
        if self._tool.get_permissions(PermissionKind.UNSANDBOXED):
            return None
        return self._find_denied_host() or self._find_denied_path() or self._find_missing_program()

    def _find_denied_host(self) -> CribError | None:
        if not (matches := _DENIED_HOST.findall(self._stderr)):
            return None
        reason, host = matches[-1]
        if reason not in (cause := self._describe_cause()):
            reason = f"{reason}; {cause}"
        return self._denials.build_permission_error(reason, PermissionKind.NETWORK, host)

    def _find_denied_path(self) -> CribError | None:
        lines = [
            line[-_MAX_SEARCHED_LINE_LENGTH:]
            for line in self._stderr.splitlines()
            if re.search("denied|EACCES|EPERM|not permitted", line)
        ]
        matches = (pattern.search(line) for line in reversed(lines) for pattern in _DENIED_PATH_PATTERNS)
        path = next((match[1] for match in matches if match), None)
        if path is None or "\0" in path or path.startswith("/proc/self/"):
            return None
        name = os.path.basename(path)
        # A denied `exec` has the same message as a denied `open`, so the context must distinguish them.
        is_program = (
            os.path.basename(os.path.dirname(path)) in ("bin", "sbin")
            or self._mentions_subprocess()
            or (name == path and re.search(r"execv|execute|^make", lines[-1]))
        )
        if is_program and find_program(name):
            return self._build_program_error(name)
        operation = f"{self._exception.get('source')} {lines[-1].replace(path, '')}"
        is_write = True if _WRITE_OPERATION.search(operation) else None
        real_path = os.path.realpath(self._denials.project / path)
        return self._denials.build_path_error(real_path, self._describe_cause(), is_write)

    def _mentions_subprocess(self) -> bool:
        return any(text in self._stderr for text in ("_execute_child", "spawn", "command not found", ": not found"))

    def _find_missing_program(self) -> CribError | None:
        """Return the error for a program outside the system directories, which is not on the sandbox's PATH."""
        if not self._mentions_subprocess():
            return None
        granted_names = {permission.name for permission in self._tool.get_permissions(PermissionKind.RUN)}
        for groups in _MISSING_PROGRAM.findall(self._stderr):
            # Only the group of the alternative that matched is non-empty.
            name = "".join(groups)
            if name not in granted_names and find_program(name):
                return self._build_program_error(name)
        return None

    def _build_program_error(self, name: str) -> CribError:
        return self._denials.build_permission_error(f"it may not run {name}", PermissionKind.RUN, name)


def _get_last_lines(text: str) -> str:
    """Return the end of `text`, starting at a line boundary if it has one."""
    if len(text) <= _MAX_QUOTED_LENGTH:
        return text
    tail = text[-_MAX_QUOTED_LENGTH:]
    return tail.partition("\n")[2] or tail
