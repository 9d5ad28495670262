"""Masks a call's secrets in its reply or its error."""

import logging
from typing import Any

from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.secrets.masking import Masker, create_error_masker
from toolcrib.storage.errors import translate_system_error
from toolcrib.toolbox.calls import CallContext, Reply
from toolcrib.trust.approvals import ApprovalRequiredError


def mask_reply(result: Any, context: CallContext) -> Reply:
    """Return a runner's `result` as a masked `Reply`. If a secret was masked, each form of the reply says so."""
    reply = result if isinstance(result, Reply) else Reply(result=result)
    if not context.secrets:
        return reply
    masker = create_error_masker(context.secrets) if reply.is_upstream_error else Masker(context.secrets)
    masked_reply = Reply(masker.mask(reply))
    masked_reply.blocks = masker.mask(reply.blocks)
    masked_reply.upstream = masker.mask(reply.upstream)
    masked_reply.text = masker.mask(reply.text)
    if not masker.masked_names:
        return reply
    masked_reply.source_json = masker.mask(reply.source_json)
    note = masker.format_note()
    masked_reply["note"] = f"{masked_reply['note']}. {note}" if "note" in masked_reply else note
    if masked_reply.text is not None:
        masked_reply.text += f"\n[{note}]"
    if masked_reply.upstream is not None:
        masked_reply.upstream["content"] = [*masked_reply.upstream["content"], {"type": "text", "text": f"[{note}]"}]
    return masked_reply


def mask_forwarded_result(result: JsonObject, context: CallContext) -> JsonObject:
    """Mask an upstream prompt or resource. The note goes in `_meta`, as such a result has no field for it."""
    masker = Masker(context.secrets)
    masked_result: JsonObject = masker.mask(result)
    if masker.masked_names:
        masked_result["_meta"] = masked_result.get("_meta", {}) | {"toolcrib/note": masker.format_note()}
    return masked_result


def mask_error(error: Exception, context: CallContext) -> CribError:
    """Return `error` as a `CribError` that contains none of `context.secrets`."""
    if not isinstance(error, CribError):
        logging.getLogger("toolcrib").debug("%s raised", context.tool_id, exc_info=not context.secrets)
        message = f"{context.tool_id} failed: {type(error).__name__}: {error}"
        hint = "check the arguments, then `toolcrib doctor`"
        error = translate_system_error(error) or CribError(ErrorCode.FAILED, message, hint)
    if isinstance(error, ApprovalRequiredError):
        # An adapter or a code mode run retries its own call after an `ApprovalRequiredError`. Any other outer call
        # would be repeated with its side effects, so its nested error is converted to a plain `CribError` below.
        if context.depth == 0 or context.callbacks.code_run_id:
            return error
    elif not context.secrets:
        return error
    message, hint, details = create_error_masker(context.secrets).mask([error.message, error.hint, error.details])
    return CribError(error.code, message, hint, **details)
