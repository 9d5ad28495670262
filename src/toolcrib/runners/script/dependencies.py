"""Locks and installs a script's Python dependencies. No package's code runs here, outside the sandbox.

A lock is a header line followed by pins. A pin is a requirement with an exact version and its hashes.
"""

import hashlib
import os
import platform
import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from toolcrib.errors import CribError, ErrorCode
from toolcrib.items.dependency_lock import read_dependency_lock, replace_dependency_lock
from toolcrib.items.models import Item, ItemBundle
from toolcrib.runners.sandbox.system import get_base_python
from toolcrib.runners.script import cache
from toolcrib.runners.script.package_index import run_uv, run_uv_pip

# A lock covers Python 3.N and later, for the first N here that the script allows: Toolcrib's, or else an older one.
_LOCK_MINOR_VERSIONS = (*range(14, 99), 11, 12, 13)
# The versions that `toolcrib_inside` runs on.
_SUPPORTED_PYTHONS = ">=3.9"
_LOCK_HEADER_PREFIX = "# toolcrib lock"
_LOCK_DIGEST_LENGTH = 16
# `colorama==0.4.6 ; os_name == 'nt' --hash=sha256:...`, where the marker after `;` is optional.
_PINNED_REQUIREMENT = re.compile(
    r"[A-Za-z0-9][\w.-]*==[A-Za-z0-9][\w.!+]*( ; ([\w .'\"<>=!~()*,]|\b-\b)+?)?( --hash=sha256:[0-9a-f]{64})+",
    re.ASCII,
)
_ARCHIVE_SUFFIX = re.compile(r"\.(whl|zip|tar|t?gz|t?bz2?|t?xz|t?lz|lzma|zst)$", re.IGNORECASE)


async def lock_dependencies(item: Item, previous: Item | None) -> ItemBundle:
    """Return the bundle with a lock. One made for the same dependencies is kept, so an edit upgrades nothing."""
    # Reject an invalid `requires-python` even if there is nothing to lock.
    _parse_requires_python(item)
    if not item.dependencies:
        has_generated_lock = (read_dependency_lock(item.bundle) or "").startswith(_LOCK_HEADER_PREFIX)
        return replace_dependency_lock(item.bundle, None) if has_generated_lock else item.bundle
    if _read_pins(item, item.bundle) is not None:
        return item.bundle
    pins = _read_pins(item, previous.bundle) if previous else None
    if not pins:
        pins = await _resolve_pins(item)
    return replace_dependency_lock(item.bundle, "".join(f"{line}\n" for line in [_build_lock_header(item), *pins]))


def _build_lock_header(item: Item) -> str:
    lock_inputs = repr((sorted(_parse_requirements(item)), item.manifest.requires_python))
    return f"{_LOCK_HEADER_PREFIX} 1 for {hashlib.sha256(lock_inputs.encode()).hexdigest()[:_LOCK_DIGEST_LENGTH]}"


def _parse_requirements(item: Item) -> list[str]:
    """Return the normalized `dependencies`. Raise unless each one names a package on an index."""
    hint = 'name a package from the index, such as "pandas" or "pandas>=2"'
    try:
        requirements = [Requirement(text) for text in item.dependencies]
    except InvalidRequirement as error:
        raise CribError(ErrorCode.INVALID, f"a dependency of {item.id} is not a requirement: {error}", hint) from error
    for requirement in requirements:
        # uv treats a name with an archive's suffix as a file.
        if requirement.url or _ARCHIVE_SUFFIX.search(requirement.name):
            raise CribError(ErrorCode.INVALID, f"{item.id} depends on {requirement}, which is a URL or a file", hint)
    return [str(requirement) for requirement in requirements]


def _parse_requires_python(item: Item) -> SpecifierSet:
    specifier = item.manifest.requires_python
    try:
        return SpecifierSet(specifier)
    except InvalidSpecifier as error:
        message = f"the `requires-python` of {item.id}, {specifier!r}, is not a range of versions"
        raise CribError(ErrorCode.INVALID, message, 'write it as ">=3.11" or "==3.11.*"') from error


def _read_pins(item: Item, bundle: ItemBundle) -> list[str] | None:
    """Return the lines of `bundle`'s lock, if it was made for `item` and has only names, versions and hashes."""
    header, *pins = (read_dependency_lock(bundle) or "\n").splitlines()
    return pins if header == _build_lock_header(item) and all(map(_PINNED_REQUIREMENT.fullmatch, pins)) else None


def _require_pins(item: Item) -> list[str]:
    if (pins := _read_pins(item, item.bundle)) is None:
        message = f"the locked dependencies of {item.id} are missing, damaged or out of date"
        raise CribError(ErrorCode.INVALID, message, f"run `toolcrib update {item.root.id}` to lock them again")
    return pins


async def _resolve_pins(item: Item) -> list[str]:
    arguments = ["compile", "-", "--universal", "--generate-hashes", "--no-header", "--no-annotate"]
    allowed_versions = _parse_requires_python(item)
    for minor in _LOCK_MINOR_VERSIONS:
        # `.99` covers a range that starts at a later patch release, such as `>=3.12.4`.
        if f"3.{minor}" in allowed_versions or f"3.{minor}.99" in allowed_versions:
            arguments += ["--python-version", f"3.{minor}"]
            break
    # These override the user's own settings for `uv pip compile`.
    arguments += ["--deps", "--strip-extras"]
    output = await run_uv_pip(
        arguments,
        python=await find_interpreter(item),
        requirements=_parse_requirements(item),
        error_prefix=f"cannot lock the dependencies of {item.id}",
    )
    # Join uv's continuation lines, and drop its comments and options.
    pins = [" ".join(line.split()) for line in output.replace("\\\n", " ").splitlines() if line[:1].isalnum()]
    if unpinned_names := [pin.split()[0] for pin in pins if not _PINNED_REQUIREMENT.fullmatch(pin)]:
        hint = "use packages that an index serves as wheels, with SHA-256 hashes"
        raise CribError(ErrorCode.INVALID, f"cannot lock {', '.join(unpinned_names)} by version and hash", hint)
    return pins


async def find_interpreter(item: Item) -> str:
    """Return Toolcrib's own Python, unless the script requires another version."""
    specifier = _parse_requires_python(item)
    if specifier.contains(platform.python_version(), prereleases=True):
        return get_base_python()
    output = await run_uv(
        ["python", "find", "--system", "--no-project", str(specifier & _SUPPORTED_PYTHONS)],
        error_prefix=f"{item.id} needs Python {specifier}",
        hint=(
            f"install one that is {_SUPPORTED_PYTHONS}, as with `uv python install '{specifier}'`, "
            "or loosen `requires-python`"
        ),
    )
    return os.path.realpath(output.strip())


def get_environment_name(item: Item, python: str) -> str:
    return cache.build_entry_name((python, os.stat(python).st_mtime, _require_pins(item)))


async def build_environment(item: Item, python: str, directory: Path) -> None:
    error_prefix = f"cannot install the dependencies of {item.id}"
    with cache.build_entry(directory) as environment:
        arguments = ["venv", "--no-project", "--allow-existing", "--python", python, str(environment)]
        await run_uv(arguments, error_prefix=error_prefix)
        (site_packages,) = environment.glob("lib/*/site-packages")
        # With --target, uv never starts the new environment's Python, which would run the wheels' .pth files.
        arguments = ["install", "-r", "-", "--target", str(site_packages), "--require-hashes", "--no-deps"]
        # A symlink would point out of the sandbox, into uv's cache.
        arguments += ["--compile-bytecode", "--link-mode=hardlink"]
        await run_uv_pip(arguments, python=python, requirements=_require_pins(item), error_prefix=error_prefix)
