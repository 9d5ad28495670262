"""Runs a directive or a note: the result is its text, with a directive's inputs filled in."""

import re
import time

from toolcrib.catalog.resolver import ItemResolver
from toolcrib.execution.run_log import RunLog
from toolcrib.items.models import Item
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.arguments import validate_arguments
from toolcrib.toolbox.calls import CallContext, Caller, Reply, stringify_value
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

# `{{ name }}` or `{name}`, but not the shell's `${name}`.
_PLACEHOLDER = re.compile(r"(?<!\$)\{\{\s*([\w-]+)\s*\}\}|(?<!\$)\{([\w-]+)\}")


class DirectiveService:
    def __init__(self, resolver: ItemResolver, signers: SignerTrust, run_log: RunLog) -> None:
        self._resolver = resolver
        self._signers = signers
        self._run_log = run_log

    def run_item(self, item_id: str, item_type: str, inputs: JsonObject, caller: Caller) -> Reply:
        """Return the item's text. It needs no signature, but the reply has a `status` unless it is verified."""
        start_time = time.perf_counter()
        item = self._resolver.resolve_visible_item(item_id, item_type, None, caller)
        self._signers.require_unblocked(item)
        text = render_directive(item, inputs) if item_type == "directive" else item.body
        duration = time.perf_counter() - start_time
        self._run_log.record_run(CallContext(item_id, inputs, caller), inputs, "ok", text, duration)
        status = self._signers.get_item_status(item)
        if status == TrustStatus.VERIFIED:
            return Reply(result=text)
        notice = f"({item_id} changed after it was signed)\n" if status == TrustStatus.MODIFIED else ""
        return Reply(result=text, status=str(status)).with_text(notice + text)


def render_directive(item: Item, inputs: JsonObject) -> str:
    """Replace each placeholder that names a declared input. All other braces stay as they are."""
    values = validate_arguments(item.id, item.schema, inputs, defaults=True)

    def replace_placeholder(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if name not in item.schema["properties"]:
            return match[0]
        value = values.get(name, "")
        return stringify_value(value)

    return _PLACEHOLDER.sub(replace_placeholder, item.body)
