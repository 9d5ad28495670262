"""Matches paths against the globs for credential files without `re`, whose import would delay every cold start."""


class GlobSet:
    """Lower-case globs for the last components of a path. `*` is the only wildcard, and it does not match `/`."""

    def __init__(self, patterns: tuple[str, ...]) -> None:
        # Each glob lists its components from last to first, and each component is split at its wildcards:
        # `.ssh/id_*` becomes `[["id_", ""], [".ssh"]]`.
        globs = [[component.split("*") for component in reversed(pattern.split("/"))] for pattern in patterns]
        # The file name's literal prefix and suffix rule out most globs cheaply.
        self._globs = [(glob[0][0], glob[0][-1], glob) for glob in globs]
        # Most names have none of those literals, and only a glob such as `.secrets/*` can match them.
        self._prefixes = tuple(prefix for prefix, suffix, _ in self._globs if len(prefix) > len(suffix))
        self._suffixes = tuple(suffix for prefix, suffix, _ in self._globs if suffix and len(suffix) >= len(prefix))
        self._unanchored_globs = [entry for entry in self._globs if not (entry[0] or entry[1])]

    def matches(self, path: str) -> bool:
        components = path.casefold().split("/")[::-1]
        name = components[0]
        has_literal = name.startswith(self._prefixes) or name.endswith(self._suffixes)
        for prefix, suffix, glob in self._globs if has_literal else self._unanchored_globs:
            is_candidate = name.endswith(suffix) and name.startswith(prefix) and len(glob) <= len(components)
            if is_candidate and all(map(_match_component, components, glob, strict=False)):
                return True
        return False


def _match_component(name: str, literals: list[str]) -> bool:
    """Return True if `name` matches a glob component, given as the `literals` between its wildcards."""
    if len(literals) == 1:
        return name == literals[0]
    if not name.startswith(literals[0]):
        return False
    remainder = name.removeprefix(literals[0])
    for literal in literals[1:-1]:
        if (index := remainder.find(literal)) < 0:
            return False
        remainder = remainder[index + len(literal) :]
    return remainder.endswith(literals[-1])
