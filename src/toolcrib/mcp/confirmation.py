"""Adds a required field to an elicitation form that has no fields.

Some clients accept such a form without showing it, so `accept` alone is no evidence that the user answered.
"""

from toolcrib.json_types import JsonObject

# The field has no default, which a client could submit by itself.
_CONFIRMATION_FIELDS: JsonObject = {
    "properties": {"confirm": {"type": "boolean", "title": "Confirm"}},
    "required": ["confirm"],
}


def add_confirmation_field(request: JsonObject) -> JsonObject:
    """Return the request to send to the client. Only a form without fields is changed."""
    if not _is_empty_form(request):
        return request
    params = request["params"]
    return request | {"params": params | {"requestedSchema": params["requestedSchema"] | _CONFIRMATION_FIELDS}}


def resolve_confirmation(request: JsonObject, response: JsonObject) -> JsonObject:
    """Convert the client's `response` to a response to `request`, the form before the field was added."""
    if not _is_empty_form(request) or response.get("action") != "accept":
        return response
    match response.get("content"):
        case {"confirm": True}:
            return response | {"content": {}}
        case {"confirm": False}:
            return {"action": "decline"}
    return {"action": "cancel"}


def _is_empty_form(request: JsonObject) -> bool:
    match request:
        case {"method": "elicitation/create", "params": {"requestedSchema": dict(schema)} as params}:
            return params.get("mode") != "url" and not schema.get("properties")
    return False
