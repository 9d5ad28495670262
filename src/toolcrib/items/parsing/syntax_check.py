"""Checks a script with its language's own parser. That is too slow for every read, so it is done before signing."""

import ast
import re
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

from toolcrib.errors import ValidationProblem
from toolcrib.formatting import truncate_text
from toolcrib.items.languages import detect_language
from toolcrib.items.models import ItemBundle

# These commands only parse the script.
_BASH_COMMAND = ("bash", "-n")
_NODE_COMMAND = ("node", "--check")
_SHELLCHECK_COMMAND = ("shellcheck", "--norc", "--format=gcc", "--severity=warning")
# The user's environment is not inherited, so that BASH_ENV and NODE_OPTIONS cannot run code.
_CHECKER_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
_CHECKER_TIMEOUT_SECONDS = 20
_MAX_REPORT_LENGTH = 300


def find_syntax_errors(bundle: ItemBundle, file: str, executor: str | None = None) -> list[ValidationProblem]:
    """Return the first syntax error in `file`. A missing or binary file, or one in another language, has none."""
    is_text = file in bundle.files and b"\0" not in bundle.files[file]
    source = bundle.read_text(file) if is_text else ""
    match detect_language(file, source, executor):
        case "python":
            return find_python_syntax_errors(source, file)
        case "bash":
            report = _run_checker(_BASH_COMMAND, source, Path(file).suffix)
        case "node":
            report = _check_javascript(source, file)
        case _:
            return []
    return [_parse_report(report, file)] if report else []


def find_shellcheck_warnings(bundle: ItemBundle, file: str) -> list[ValidationProblem]:
    report = _run_checker(_SHELLCHECK_COMMAND, bundle.read_text(file), ".sh")
    # A line of the report has the form `script.sh:3:7: warning: text`.
    return [ValidationProblem(file, int(line), text) for line, text in re.findall(r":(\d+):\d+: \w+: (.*)", report)]


def find_python_syntax_errors(source: str, file: str) -> list[ValidationProblem]:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, file, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except SyntaxError as error:
        return [ValidationProblem(file, error.lineno, f"Python syntax error: {error.msg}")]
    except ValueError, RecursionError, MemoryError:
        return [ValidationProblem(file, None, "Python cannot compile this")]
    return []


def _check_javascript(source: str, file: str) -> str:
    if file.endswith((".mjs", ".cjs")):
        return _run_checker(_NODE_COMMAND, source, Path(file).suffix)
    # Any other file may be a CommonJS module or an ES module.
    commonjs_report = _run_checker(_NODE_COMMAND, source, ".cjs")
    es_module_report = _run_checker(_NODE_COMMAND, source, ".mjs")
    if not commonjs_report or not es_module_report:
        return ""
    return es_module_report if re.search(r"^(import|export) ", source, re.MULTILINE) else commonjs_report


def _parse_report(report: str, file: str) -> ValidationProblem:
    # bash reports `script.sh: line 3: cause`. Node.js reports `script.cjs:3`, and later `SyntaxError: cause`.
    position = re.search(r"script\S*?:(?: line )?(\d+)", report)
    cause = re.search(r"(?:SyntaxError|line \d+): (.*)", report)
    message = cause[1] if cause else truncate_text(report, _MAX_REPORT_LENGTH)
    return ValidationProblem(file, int(position[1]) if position else None, message)


def _run_checker(command: tuple[str, ...], source: str, suffix: str) -> str:
    """Return the checker's error output, or "" if it accepts `source`, is not installed or times out."""
    program = shutil.which(command[0])
    if program is None:
        return ""
    file_name = f"script{suffix}"
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, file_name).write_text(source, "utf-8")
        try:
            process = subprocess.run(
                [program, *command[1:], file_name],
                cwd=directory,
                env=_CHECKER_ENVIRONMENT,
                input=b"",
                capture_output=True,
                timeout=_CHECKER_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return ""
    report = (process.stdout + process.stderr).decode(errors="replace")
    # A version manager's shim may fail without its environment variables, which says nothing about the script.
    return report if process.returncode and file_name in report else ""
