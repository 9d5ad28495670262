"""Refuses to share an item that contains credentials or files that its author keeps out of version control."""

from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.models import ItemBundle
from toolcrib.registry.git import list_ignored_files
from toolcrib.secrets.classifier import find_self_evident_secrets, is_credential_file

_MAX_FILES_IN_MESSAGE = 5
_MAX_FILES_IN_DETAILS = 100


def reject_private_files(bundle: ItemBundle, path: str) -> None:
    """Raise `denied` for a credential file or a file that git ignores. `path` is where `bundle` was read from.

    The signature covers every file, so such a file cannot simply be omitted.
    """
    if not bundle.is_directory:
        return
    if credential_files := [name for name in bundle.files if is_credential_file(name)]:
        raise _build_private_files_error(bundle, credential_files, "named like credential files", "rename it")
    ignored_files = list_ignored_files(Path(path))
    # An installed item may be ignored as a whole, which says nothing about its individual files.
    if bundle.main_file in ignored_files:
        return
    if private_files := [name for name in bundle.files if name in ignored_files]:
        raise _build_private_files_error(bundle, private_files, "ignored by git", "`git add -f` it")


def reject_embedded_secrets(bundle: ItemBundle) -> None:
    """Raise `denied` for a private key or a vendor's token in any file.

    Other kinds of secret are accepted, because documentation often has examples of them.
    """
    for name, content in bundle.files.items():
        text = content.decode(errors="replace")
        for match in find_self_evident_secrets(text):
            if match.kind in ("private key", "token"):
                line_number = text.count("\n", 0, match.start) + 1
                message = f"{bundle.id} contains a {match.kind} ({name}, line {line_number})"
                hint = (
                    "read it from an `env` permission, or write a placeholder such as <token>; "
                    f"then run `toolcrib update {bundle.id}`"
                )
                raise CribError(ErrorCode.DENIED, message, hint, files=[name])


def _build_private_files_error(bundle: ItemBundle, file_names: list[str], cause: str, remedy: str) -> CribError:
    listing = ", ".join(file_names[:_MAX_FILES_IN_MESSAGE])
    if len(file_names) > _MAX_FILES_IN_MESSAGE:
        listing += ", ..."
    message = f"{bundle.id} contains files that are {cause}: {listing}"
    hint = (
        f"move it out of the item or, if it is meant to be shared, {remedy}; if signed, it then needs `toolcrib update`"
    )
    return CribError(ErrorCode.DENIED, message, hint, files=file_names[:_MAX_FILES_IN_DETAILS])
