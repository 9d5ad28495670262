"""Parses the many accepted forms of the `auth` of an `api` tool. It contains names of secrets, never their values."""

import re
from typing import Any, NamedTuple

from toolcrib.json_types import JsonObject

HEADER_NAME_PATTERN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")

# Matches `${NAME}`, `${env:NAME}`, `$NAME`, `{env:NAME}` and `env:NAME`, and captures the name.
_SECRET_REFERENCE = re.compile(r"(?:\$\{(?:env:)?|\$|\{env:|env:)([A-Za-z_]\w*)\}?", re.ASCII)
# Matches `bearer MY_TOKEN` and `bearer: MY_TOKEN`.
_TYPE_AND_VALUE = re.compile(r"(?i)(?!env:)([a-z_-]+)[: ]+(\S+)")
_AUTH_TYPE_ALIASES = {
    **dict.fromkeys(("bearer", "bearertoken", "token", "oauth", "oauth2", "openidconnect", "jwt"), "bearer"),
    **dict.fromkeys(("basic", "basicauth", "httpbasic"), "basic"),
    **dict.fromkeys(("apikey", "key", "header", "query", "cookie"), "api_key"),
}
# Matches keys such as `secret`, `env_var` and `token_env`, whose value is the name of a secret.
_SECRET_NAME_KEY = re.compile(r"secret(_?name)?|env(_?var(iable)?|_?name|_?key)?|var|\w+_?(env|env_?var|secret|var)")
# A long name must be upper case, or it could be the secret itself.
_SECRET_NAME = re.compile(r"[A-Za-z_]\w{0,29}|[A-Z_][A-Z0-9_]*", re.ASCII)
# The value of one of these keys might be the secret itself, so it must be an upper-case name such as `MY_TOKEN`.
_AMBIGUOUS_KEYS = ("token", "key", "api_key", "apikey", "value", "password", "pass", "credentials", "bearer", "basic")
_STRICT_SECRET_NAME = re.compile(r"[A-Z]+|[A-Z0-9]*_[A-Z0-9_]*", re.ASCII)
# Maps each key that names a header, a query parameter or a cookie to that location.
_LOCATION_BY_KEY = {
    **dict.fromkeys(("header", "header_name"), "header"),
    **dict.fromkeys(("query", "query_param", "param", "param_name", "parameter"), "query"),
    "cookie": "cookie",
}
_LOCATIONS = ("header", "query", "cookie")
_SYNTAX_HINT = "write it as {type: bearer, secret: MY_TOKEN}, with the type bearer, basic or api_key"


class ApiCredential(NamedTuple):
    """A request sends `prefix` and the value of `secret` in the header, query parameter or cookie `name`."""

    secret: str
    location: str = "header"
    name: str = "Authorization"
    prefix: str = ""
    # For basic authentication with neither `user` nor `user_secret`, the secret's value is `user:password`.
    is_basic: bool = False
    user: str | None = None
    user_secret: str | None = None

    @property
    def secret_names(self) -> list[str]:
        return [name for name in (self.user_secret, self.secret) if name]


def parse_credentials(auth: Any) -> list[ApiCredential]:
    """Return the credentials that are sent together. Raise `ValueError`, whose message never quotes a value."""
    if isinstance(auth, list):
        return [credential for element in auth for credential in parse_credentials(element)]
    if isinstance(auth, str):
        auth = _expand_string_form(auth)
    if not auth:
        return []
    if not isinstance(auth, dict):
        raise ValueError(_SYNTAX_HINT)
    fields = {str(key).lower().replace("-", "_"): value for key, value in auth.items() if value is not None}
    match list(fields.items()):
        # The type is the only key, as in `{bearer: {secret: MY_TOKEN}}`.
        case [(auth_type, dict(nested_fields))]:
            return parse_credentials({"type": auth_type, **nested_fields})
    if not fields or fields.get("type") == "none":
        return []
    return [_parse_credential(fields)]


def _expand_string_form(auth: str) -> JsonObject:
    if match := _TYPE_AND_VALUE.fullmatch(auth.strip()):
        return {"type": match[1], "value": match[2]}
    return {"type": "none"} if auth == "none" else {"value": auth}


def _parse_credential(fields: JsonObject) -> ApiCredential:
    auth_type = _detect_auth_type(fields)
    secret = _find_secret_name({key: value for key, value in fields.items() if not key.startswith("user")})
    if secret is None:
        raise ValueError(f"it names no secret; {_SYNTAX_HINT}")
    if auth_type == "basic":
        return _parse_basic_credential(fields, secret)
    is_bearer = auth_type == "bearer"
    prefix = str(fields.get("prefix", "Bearer" if is_bearer else ""))
    if prefix[-1:].isalnum():
        prefix += " "
    location = _detect_location(fields)
    name = _get_location_name(fields, location, default_header="Authorization" if is_bearer else "X-API-Key")
    return ApiCredential(secret, location, name, prefix)


def _parse_basic_credential(fields: JsonObject, secret: str) -> ApiCredential:
    user = next((str(fields[key]) for key in ("username", "user") if key in fields), None)
    user_secret = _find_secret_name({key: value for key, value in fields.items() if key.startswith("user")})
    if user and (reference := _SECRET_REFERENCE.fullmatch(user)):
        user_secret = reference[1]
    return ApiCredential(secret, prefix="Basic ", is_basic=True, user=user, user_secret=user_secret)


def _detect_auth_type(fields: JsonObject) -> str:
    """Return `bearer`, `basic` or `api_key`."""
    for key in ("type", "scheme", "kind", "method"):
        # OpenAPI has `type: http`, with the actual type under `scheme`.
        if fields.get(key, "http") != "http":
            if auth_type := _AUTH_TYPE_ALIASES.get(re.sub(r"[\W_]", "", str(fields[key]).lower())):
                return auth_type
            raise ValueError(f"its type is not known; {_SYNTAX_HINT}")
    if any(key.startswith(("user", "basic")) for key in fields):
        return "basic"
    return "api_key" if fields.keys() & {"in", "api_key", *_LOCATION_BY_KEY} else "bearer"


def _find_secret_name(fields: JsonObject) -> str | None:
    candidates = [(str(fields[key]), _SECRET_NAME) for key in fields if _SECRET_NAME_KEY.fullmatch(key)]
    candidates += [(str(fields[key]), _STRICT_SECRET_NAME) for key in _AMBIGUOUS_KEYS if key in fields]
    if not candidates:
        return None
    value, name_pattern = candidates[0]
    if reference := _SECRET_REFERENCE.fullmatch(value):
        return reference[1]
    if not name_pattern.fullmatch(value):
        raise ValueError("give the secret's name, such as `secret: MY_TOKEN`, and put its value in .env")
    return value


def _detect_location(fields: JsonObject) -> str:
    candidates = [str(fields[key]).lower() for key in ("in", "location") if key in fields]
    candidates += [location for location in _LOCATIONS if fields.get("type") == location]
    candidates += [location for key, location in _LOCATION_BY_KEY.items() if key in fields]
    location = candidates[0] if candidates else "header"
    if location not in _LOCATIONS:
        raise ValueError("`in` is header, query or cookie")
    return location


def _get_location_name(fields: JsonObject, location: str, default_header: str) -> str:
    """Return the name of the header, query parameter or cookie."""
    default_name = default_header if location == "header" else None
    name = next((fields[key] for key in (*_LOCATION_BY_KEY, "name", "key_name") if key in fields), default_name)
    if isinstance(name, str) and name and (location == "query" or HEADER_NAME_PATTERN.fullmatch(name)):
        return name
    raise ValueError(f"`name` must say which {location} holds the key")
