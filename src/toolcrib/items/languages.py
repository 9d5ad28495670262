"""Detects which built-in runtime a script is written for."""

import os
import re

from toolcrib.items.models import Item

# The built-in runtimes, each with the suffix of a single-file script.
LANGUAGES = {"python": ".py", "bash": ".sh", "node": ".js"}
LANGUAGE_BY_SUFFIX = {".py": "python", ".sh": "bash", ".bash": "bash", ".js": "node", ".mjs": "node", ".cjs": "node"}
# Matches a line such as `#!/usr/bin/env python3`. The name of the group that matches is the language.
_SHEBANG = re.compile(r"#!.*?\b(?:(?P<python>python|uv run)|(?P<bash>(?:ba)?sh\b)|(?P<node>node))")
_MAX_SHEBANG_BYTES = 200


def detect_language(file_name: str, text: str, executor: object = None) -> str | None:
    """Return `python`, `bash` or `node`, by `executor`, else the suffix of `file_name`, else the shebang in `text`."""
    if isinstance(executor, str) and executor in LANGUAGES:
        return executor
    if language := LANGUAGE_BY_SUFFIX.get(os.path.splitext(file_name)[1]):
        return language
    shebang = _SHEBANG.match(text)
    return shebang.lastgroup if shebang else None


def get_script_language(item: Item) -> str | None:
    entrypoint = item.config["entrypoint"]
    first_line = item.bundle.files[entrypoint][:_MAX_SHEBANG_BYTES].decode("utf-8-sig", "replace")
    return detect_language(entrypoint, first_line, item.manifest.executor)
