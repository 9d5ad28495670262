"""The environment variables that Toolcrib, or a package installer that it starts, reads."""

import os
import re
from collections.abc import Collection

_PROXY_VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
COMMON_VARIABLES = (
    *_PROXY_VARIABLES,
    *(name.lower() for name in _PROXY_VARIABLES),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX", "NPM_CONFIG_REGISTRY"),
    *("HF_HOME", "HF_ENDPOINT", "HF_HUB_OFFLINE", "TOOLCRIB_REGISTRY_URL", "TOOLCRIB_REGISTRY_TOKEN"),
)
# The credentials for publishing a package are excluded, because Toolcrib only installs packages.
_OTHER_VARIABLE = re.compile(
    r"(?!UV_PUBLISH_)(UV|PIP|HF)_\w+|(?i:npm_config_(registry|cache|prefix))"
    r"|TOOLCRIB_HOME|XDG_(CACHE|CONFIG|DATA)_HOME|SSL_CLIENT_CERT|TZDIR|LD_LIBRARY_PATH",
    re.ASCII,
)


def list_own_variables(configured_names: Collection[str]) -> list[str]:
    """Return the names of those that are set. `configured_names` are the variables that the user's settings name."""
    return sorted(
        name
        for name, value in os.environ.items()
        if value and (name in COMMON_VARIABLES or name in configured_names or _OTHER_VARIABLE.fullmatch(name))
    )
