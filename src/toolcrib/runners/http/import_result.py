"""The result of importing an OpenAPI description, and its reply."""

from dataclasses import dataclass

from toolcrib.formatting import format_count
from toolcrib.items.rendering import escape_unprintable
from toolcrib.lifecycle.replies import ChangeReply
from toolcrib.toolbox.calls import Reply

MAX_LISTED_ENTRIES = 20


@dataclass(frozen=True, kw_only=True)
class ApiImportResult:
    # The reply of the `create` or `update` that wrote the item.
    change: ChangeReply
    location: str
    base_url: str
    operation_count: int
    # The names of operations, compared with the previous import.
    added: list[str]
    removed: list[str]
    changed: list[str]
    skipped: list[str]
    warnings: list[str]
    # Whether each secret that the API uses is set.
    secrets: dict[str, bool]

    @property
    def item_id(self) -> str:
        return self.change.id

    def to_reply(self, is_approved: bool = False) -> Reply:
        """Return the command's reply. `is_approved` omits the pending approval, which the user has since given."""
        reply = Reply(
            self.change.to_dict(),
            operations=self.operation_count,
            added=self.added,
            removed=self.removed,
            changed=self.changed,
            skipped=self.skipped,
            secrets=self.secrets,
        )
        if self.warnings:
            reply["warnings"] = self.warnings
        lines = [*self._format_change_lines(), *self._format_secret_lines()]
        if is_approved:
            reply.pop("approval", None)
        elif approval := self.change.approval:
            lines.append(f"awaits a person's approval to {', '.join(approval.allows)}: `{approval.command}`")
        return reply.with_text(escape_unprintable("\n".join(lines)))

    def _format_change_lines(self) -> list[str]:
        operation_count = format_count(self.operation_count, "operation")
        lines = [f"{self.change.status} {self.item_id}: {operation_count} at {self.base_url} ({self.change.path})"]
        changes = {"added": self.added, "removed": self.removed, "changed": self.changed}
        lines += [f"{label}: {format_name_list(names)}" for label, names in changes.items() if names]
        if not any(changes.values()):
            lines.append("no operation changed")
        for prefix, problems in (("skipped", self.skipped), ("warning:", self.warnings)):
            lines += [f"{prefix} {problem}" for problem in problems[:MAX_LISTED_ENTRIES]]
            if len(problems) > MAX_LISTED_ENTRIES:
                lines.append(f"... and {len(problems) - MAX_LISTED_ENTRIES} more; `--json` lists all")
        return lines

    def _format_secret_lines(self) -> list[str]:
        update_command = f"`toolcrib update {self.item_id}`"
        if unset_names := [name for name, is_set in self.secrets.items() if not is_set]:
            basic_note = " (a login is user:password)" if any("_LOGIN_" in name for name in unset_names) else ""
            return [
                f"to log in, set {', '.join(unset_names)}{basic_note} in the environment or in .env",
                f"or name a secret of your own under `config.schemes`, then {update_command}",
            ]
        if not self.secrets and self.change.status == "created":
            return [f"it describes no login; for one, add `auth` to its `config`, then {update_command}"]
        return []


def format_name_list(names: list[str], limit: int = MAX_LISTED_ENTRIES) -> str:
    """Return the first `limit` of `names`, and the number of the others."""
    text = ", ".join(names[:limit])
    return f"{text} and {len(names) - limit} more" if len(names) > limit else text
