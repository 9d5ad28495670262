"""The `env` permission: a secret, by name. Its target is the secret's source, never its value."""

from toolcrib.items.json_schema import STRING_LIST_SCHEMA
from toolcrib.items.permission_types.spec import PermissionSpec
from toolcrib.secrets.store import ResolvedSecret

# A grant is bound to the source without this suffix, so setting the secret later needs no new approval.
UNSET_SECRET_NOTE = " (it is not set; if it belongs in a .env file, put it there first)"


def describe_secret_source(secret: ResolvedSecret) -> str:
    return secret.source + UNSET_SECRET_NOTE if secret.value is None else secret.source


SPEC = PermissionSpec(
    description_template="see the secret {name}, from {target}",
    manifest_schema=STRING_LIST_SCHEMA | {"description": "Secrets, by name"},
    name_pattern=r"[A-Za-z_]\w*",
    name_requirement="a variable's name",
    resolve_target=lambda name, project, secrets: describe_secret_source(secrets.find_secret(name)),
)
