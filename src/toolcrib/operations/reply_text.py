"""The compact text form of replies, for a model or a terminal."""

from typing import TYPE_CHECKING

from toolcrib.json_types import JsonObject
from toolcrib.toolbox.calls import Reply, to_json
from toolcrib.trust.signatures import TrustStatus

if TYPE_CHECKING:
    from toolcrib.lifecycle.replies import ChangeReply
    from toolcrib.search.replies import SearchReply, SearchReplyItem


def format_search_reply(reply: SearchReply) -> str:
    lines = [line for hit in reply.items for line in _format_hit_lines(hit)]
    if reply.note:
        lines.append(reply.note)
    return "\n".join(lines)


def format_fields(reply: JsonObject) -> str:
    """Return one line for each field that is not empty, followed by `content` verbatim."""
    lines = [
        f"{key}: {_format_value(value)}"
        for key, value in reply.items()
        if key != "content" and value not in ("", {}, [])
    ]
    if "content" in reply:
        lines += ["", reply["content"]]
    return "\n".join(lines)


def build_change_reply(change: ChangeReply) -> Reply:
    fields = change.to_dict()
    return Reply(fields).with_text(format_change_reply(fields))


def format_change_reply(reply: JsonObject) -> str:
    """Format the fields of a `ChangeReply`."""
    heading = f"{reply['status']} {reply['id']}"
    if reply.get("version"):
        heading += f" {reply['version']}"
    if reply.get("path"):
        heading += f" ({reply['path']})"
    lines = [heading, *(f"warning: {warning}" for warning in reply.get("warnings", ()))]
    lines += [f"{key}: {_format_value(reply[key])}" for key in ("examples", "changes", "note") if key in reply]
    if approval := reply.get("approval"):
        lines.append(f"awaits a person's approval to {', '.join(approval['allows'])}: `{approval['command']}`")
    return "\n".join(lines)


def _format_hit_lines(hit: SearchReplyItem) -> list[str]:
    labels = [hit.item_type, hit.source]
    if hit.version:
        labels.append(hit.version)
    if hit.status != TrustStatus.VERIFIED:
        labels.append(hit.status)
    if hit.shadows:
        labels.append(f"shadows {hit.shadows}")
    lines = [f"{hit.id} [{', '.join(labels)}] {hit.description}"]
    lines += [f"  {name}: {summary}" for name, summary in (hit.parameters or {}).items()]
    if hit.heading:
        lines.append(f"  heading: {hit.heading}")
    if hit.passage:
        lines.append(f"  passage: {hit.passage}")
    return lines


def _format_value(value: object) -> str:
    if not isinstance(value, str):
        return to_json(value)
    return f"\n{value}" if "\n" in value else value
