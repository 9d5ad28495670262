"""Turns what a call returned or printed into its reply."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.runners.script.config import get_script_config
from toolcrib.runners.script.denials import DenialExplainer
from toolcrib.runners.script.runtimes import is_javascript
from toolcrib.runners.script.worker import CallOutcome
from toolcrib.secrets.masking import mask_secrets
from toolcrib.toolbox.calls import Reply, replace_lone_surrogates, to_json

if TYPE_CHECKING:
    from toolcrib.runners.script.failures import FailureAnalyzer

_UNDECODABLE_RESULT_ERROR = {
    "type": "ValueError",
    "message": "the result is nested too deeply, or has a number that is too long",
}
# Group 1 is `NaN` or `Infinity`. A JSON string matches as a whole, so that the same words inside it are skipped.
_STRING_OR_NON_FINITE = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(NaN|-?Infinity)')
_EXIT_CODE_MASK = 0xFF


def build_reply(outcome: CallOutcome, denials: DenialExplainer, secrets: Mapping[str, str], timeout: float) -> Reply:
    """Return the reply for `outcome`. Raise `CribError` if the call failed."""
    decoded = _parse_output(outcome.result_json.decode(errors="replace") if outcome.result_json else "{}")
    # This should be a `CallResult`, but the tool can forge it, so the type of each field is checked.
    message: JsonObject = decoded["result"]
    if not isinstance(message, dict):
        message = {"error": _UNDECODABLE_RESULT_ERROR}
    if isinstance(message.get("exit"), int):
        outcome.exit_code = message["exit"] & _EXIT_CODE_MASK
    exception = message["error"] if isinstance(message.get("error"), dict) else None
    # True if a Python `main` returned a value. Otherwise the result is what the script printed.
    has_returned = "result" in message
    if exception or outcome.exceeded_limit or (not has_returned and outcome.exit_code != 0):
        raise _create_analyzer(denials, outcome, exception, secrets).build_error(timeout)
    if has_returned:
        # Copying `decoded` keeps its `note` about non-finite numbers.
        reply = Reply(decoded, result=message["result"])
    else:
        reply = _parse_output(_decode_stdout(outcome.stdout, secrets))
    notes = [reply.pop("note")] if "note" in reply else []
    if not has_returned:
        notes += _list_stdout_notes(outcome.stdout, denials.tool.item)
    elif message["result"] is None and outcome.stdout:
        # A `main` that prints its answer and returns nothing would otherwise seem to have done nothing.
        reply["stdout"] = _decode_stdout(outcome.stdout, secrets)
    if outcome.stderr or outcome.denials:
        reply.update(_create_analyzer(denials, outcome, None, secrets).build_warning_fields())
        notes += [reply.pop("note")] if "note" in reply else []
    if notes:
        reply["note"] = ". ".join(notes)
    return reply


def _create_analyzer(
    denials: DenialExplainer, outcome: CallOutcome, exception: JsonObject | None, secrets: Mapping[str, str]
) -> FailureAnalyzer:
    # The module compiles many regular expressions, which a successful call does not need.
    from toolcrib.runners.script.failures import FailureAnalyzer

    return FailureAnalyzer(denials, outcome, exception, secrets)


def _list_stdout_notes(stdout: bytes, item: Item) -> Iterator[str]:
    if not stdout and is_javascript(item):
        source = item.bundle.files[get_script_config(item).entrypoint]
        if re.search(rb"\bmain\b|\bexport", source):
            yield "it printed nothing. A Node script's result is what it prints, not what a function returns"
    try:
        stdout.decode()
    except UnicodeDecodeError:
        yield "its output is not UTF-8, so bytes were replaced: convert it, or write it to a file in $TOOLCRIB_SCRATCH"


def _decode_stdout(stdout: bytes, secrets: Mapping[str, str]) -> str:
    # The pipeline could not find a secret that JSON parsing or trimming has changed, so those are masked here.
    changeable_secrets = {
        name: value for name, value in secrets.items() if value[:1] in '{["' or value != value.strip()
    }
    return str(mask_secrets(stdout.decode(errors="replace"), changeable_secrets)).removesuffix("\n")


def _parse_output(text: str) -> Reply:
    """Return a reply whose `result` is the decoded `text`, or `text` itself if that is not JSON."""
    source = replace_lone_surrogates(text.encode()).decode()
    reply = Reply()
    with suppress(msgspec.DecodeError, RecursionError):
        reply.set_json_result(source)
    if not reply and ("NaN" in source or "Infinity" in source):
        with suppress(msgspec.DecodeError, RecursionError):
            reply = _parse_non_finite(source)
    # `reply` is still empty if `text` is not JSON.
    return reply if reply and _is_lossless(reply["result"], text) else Reply(result=text)


def _parse_non_finite(source: str) -> Reply:
    """Decode JSON that has NaN or Infinity, as Python writes it. Each becomes null, and a `note` reports them."""
    counts = Counter[str]()

    def replace_constant(match: re.Match[str]) -> str:
        if match[1] is None:
            return match[0]
        counts[match[1]] += 1
        return "null"

    reply = Reply()
    reply.set_json_result(_STRING_OR_NON_FINITE.sub(replace_constant, source))
    summary = ", ".join(f"{count} {constant}" for constant, count in counts.items())
    reply["note"] = f"JSON has no NaN or Infinity, so null replaces {summary} in the result"
    return reply


def _is_lossless(value: Any, text: str) -> bool:
    """Return True if decoding `text` to `value` lost nothing. The version 1.10 and the hash 12e34 are not numbers."""
    if isinstance(value, float):
        return text.strip() in (repr(value), to_json(value)) and not re.fullmatch(r"\d+e\d+", text.strip())
    if isinstance(value, str):
        return text.lstrip().startswith('"')
    return value is not None or text.strip() == "null"
