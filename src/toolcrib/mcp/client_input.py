"""Sends a running call's input requests (elicitation, sampling and roots) to the client.

A legacy client receives them as JSON-RPC requests while its own request is open. A modern client gets an
`input_required` result instead, and repeats its request with the responses.
"""

import secrets
from typing import Any, NamedTuple

from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import CreateMessageRequest, ElicitRequest, ListRootsRequest
from mcp_types.methods import validate_server_result
from pydantic import RootModel, ValidationError

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.json_types import JsonObject
from toolcrib.mcp.confirmation import add_confirmation_field, resolve_confirmation
from toolcrib.mcp.request_context import RequestContext, is_modern_client


class _InputMethod(NamedTuple):
    capability: str
    request_model: Any


_INPUT_METHODS = {
    "elicitation/create": _InputMethod("elicitation", ElicitRequest),
    "sampling/createMessage": _InputMethod("sampling", CreateMessageRequest),
    "roots/list": _InputMethod("roots", ListRootsRequest),
}
_INPUT_CAPABILITIES = {method.capability for method in _INPUT_METHODS.values()}
_ELICITATION_ID_BYTES = 16
_MAX_CAUSE_LENGTH = 300


class InputRequired(Exception):
    """Ends the request of a modern client with `result`, which lists the input that the call needs."""

    def __init__(self, result: JsonObject) -> None:
        self.result = result


class ClientInput:
    """Obtains input from the client of one MCP request."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self.capabilities = _get_input_capabilities(context)
        # The responses that a modern client sent with a repeated request. Each is used once.
        self._received_responses = dict((context.params or {}).get("inputResponses") or {})

    async def request_input(self, requests: JsonObject) -> JsonObject:
        """Return the client's response to each of `requests`, by key, or raise `InputRequired`."""
        for request in requests.values():
            self._check_supported(request)
        outgoing_requests = {key: add_confirmation_field(request) for key, request in requests.items()}
        if is_modern_client(self._context):
            responses = self._pop_received_responses(outgoing_requests)
        else:
            responses = {key: await self._send_request(request) for key, request in outgoing_requests.items()}
        return {key: resolve_confirmation(request, responses[key]) for key, request in requests.items()}

    def _check_supported(self, request: JsonObject) -> None:
        method = request["method"]
        capability = _INPUT_METHODS[method].capability if method in _INPUT_METHODS else method
        is_supported = capability in self.capabilities
        if is_supported and capability == "elicitation":
            # A client that names no elicitation mode supports forms.
            supported_modes = self.capabilities[capability] or ["form"]
            is_supported = request["params"].get("mode", "form") in supported_modes
        if not is_supported:
            hint = f"use a client that has the {capability} capability"
            raise CribError(ErrorCode.UNSUPPORTED, f"this client cannot answer {method}", hint)

    def _pop_received_responses(self, requests: JsonObject) -> JsonObject:
        if requests.keys() <= self._received_responses.keys():
            return {key: self._received_responses.pop(key) for key in requests}
        result = {"resultType": "input_required", "inputRequests": requests}
        try:
            # If the SDK rejected the result later, the call would keep waiting for a response.
            validate_server_result("tools/call", self._context.protocol_version, result)
        except ValidationError as error:
            message = "an upstream server's input request is not valid MCP"
            raise CribError(ErrorCode.FAILED, message, "report it to the server's maintainers") from error
        raise InputRequired(result)

    async def _send_request(self, request: JsonObject) -> JsonObject:
        method = request["method"]
        params = request.get("params", {})
        if params.get("mode") == "url":
            # Legacy clients require this id, which modern servers do not send.
            request = request | {"params": {"elicitationId": secrets.token_hex(_ELICITATION_ID_BYTES), **params}}
        metadata = ServerMessageMetadata(related_request_id=self._context.request_id)
        try:
            typed_request = _INPUT_METHODS[method].request_model.model_validate(request)
            response = await self._context.session.send_request(typed_request, RootModel[JsonObject], metadata=metadata)
        except (MCPError, ValidationError) as error:
            message = f"the client did not answer {method}: {truncate_text(str(error), _MAX_CAUSE_LENGTH)}"
            raise CribError(ErrorCode.FAILED, message, "make the call again, or use another client") from error
        return response.root


def _get_input_capabilities(context: RequestContext) -> JsonObject:
    capabilities = context.session.client_capabilities
    if not (capabilities and (capabilities.elicitation or capabilities.sampling or capabilities.roots)):
        return {}
    return capabilities.model_dump(include=_INPUT_CAPABILITIES, by_alias=True, exclude_none=True)
