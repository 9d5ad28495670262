"""The exception that every interface reports, and its error codes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from typing import Any, NamedTuple

from toolcrib.json_types import JsonObject


class ErrorCode(StrEnum):
    """The values are a released interface: programs compare `CribError.code` with these strings."""

    APPROVAL_REQUIRED = auto()
    BLOCKED = auto()
    CANCELLED = auto()
    CLAIM_LOST = auto()
    CONFLICT = auto()
    DENIED = auto()
    EXISTS = auto()
    FAILED = auto()
    INTERCEPTED = auto()
    INVALID = auto()
    LIMIT = auto()
    MISSING_EXTRA = auto()
    MISSING_SECRET = auto()
    MODIFIED = auto()
    NEEDS_LOGIN = auto()
    NO_SANDBOX = auto()
    NOT_CONFIGURED = auto()
    NOT_FOUND = auto()
    RENAME_DETECTED = auto()
    STOPPED = auto()
    TIMEOUT = auto()
    TOO_LARGE = auto()
    UNAUTHORIZED = auto()
    UNAVAILABLE = auto()
    UNRESPONSIVE = auto()
    UNSIGNED = auto()
    UNSUPPORTED = auto()
    UNTRUSTED = auto()
    WITHDRAWN = auto()


class CribError(Exception):
    """A failure, with a `code` for programs, a `message` that names the cause and a `hint` that names the next step."""

    def __init__(self, code: ErrorCode, message: str, hint: str, /, **details: Any) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint
        self.details = details

    def __str__(self) -> str:
        return self.message

    def to_dict(self) -> JsonObject:
        return {"error": self.message, "code": str(self.code), "hint": self.hint, "details": self.details}


def format_error(error: CribError) -> str:
    """Return the text form of `error`, for a model or a terminal."""
    parts = [f"error: {error.message}"]
    for key in ("stdout", "stderr", "source"):
        text = str(error.details.get(key) or "").rstrip()
        # A traceback in `stderr` already contains the failing `source` line.
        if text and not any(text in part for part in parts):
            parts.append(text)
    return "\n".join([*parts, f"hint: {error.hint}"])


class ValidationProblem(NamedTuple):
    """One error or warning in a file of an item."""

    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


def build_invalid_item_error(item_id: str, problems: Iterable[ValidationProblem]) -> CribError:
    """Return one `invalid` error that lists each of `problems` once."""
    unique_problems = list(dict.fromkeys(problems))
    listing = "".join(f"\n  {problem}" for problem in unique_problems)
    hint = "fix what is listed and try again; the `writing-tools` help topic shows the formats"
    details = [problem._asdict() for problem in unique_problems]
    return CribError(ErrorCode.INVALID, f"{item_id} is not valid:{listing}", hint, problems=details)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a failed import of an optional dependency into an error that names the install command for `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"this needs the `{extra}` extra ({error.name} is missing)"
        hint = f'in the Toolcrib checkout, run `pip install ".[{extra}]"`'
        raise CribError(ErrorCode.MISSING_EXTRA, message, hint) from error
