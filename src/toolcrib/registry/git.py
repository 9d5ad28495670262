"""Runs git to fetch a repository and to list ignored files. Nothing in a repository is executed."""

import os
import re
import subprocess
from pathlib import Path

from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text

_TIMEOUT_SECONDS = 300
_MAX_STDERR_LENGTH = 500
# A URL with a scheme, or `user@host:path`. Neither form lets a host or a path be read as an option.
_URL_PATTERN = re.compile(r"(https?|ssh|git|file)://(?!-)[^\x00-\x1f]+|\w[\w.-]*@\w[\w.-]*:(?![-:])[^\x00-\x1f]+")
# Matches `main`, `release/1.2`, a commit hash or the empty string, but nothing that starts with `-`.
_REF_PATTERN = re.compile(r"(\w[\w./+-]*)?")
# Whatever the user has configured, disable hooks, line-ending conversion, the file system monitor and submodules.
_CONFIG_OVERRIDES = (
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.fsmonitor=false",
    "submodule.recurse=false",
)
# Git sets these while it runs a hook, and they would direct it at the user's own repository.
_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def is_git_url(text: str) -> bool:
    return _URL_PATTERN.fullmatch(text) is not None


def remove_url_credentials(url: str) -> str:
    """Remove the password from `url`. An HTTP URL also loses its user name, which may be a token."""
    # `https://user:password@host/repo` becomes `https://host/repo`.
    url = re.sub(r"^(https?://)[^/]*@", r"\1", url)
    # `ssh://user:password@host/repo` becomes `ssh://user@host/repo`.
    return re.sub(r"^(\w+://[^/:@]*):[^/]*@", r"\1@", url)


def find_checkout_root(project: Path) -> Path:
    """Return the root of the repository that contains `project`, or `project` itself if there is none."""
    return next((directory for directory in (project, *project.parents) if (directory / ".git").exists()), project)


def list_ignored_files(directory: Path) -> set[str]:
    """Return paths relative to `directory`. There are none outside a repository, or if git is not installed."""
    try:
        return set(_run_git(directory, "ls-files", "-z", "--others", "--ignored", "--exclude-standard").split("\0"))
    except OSError, subprocess.SubprocessError:
        return set()


def check_out_repository(url: str, ref: str, directory: Path) -> str:
    """Fetch `ref`, or the default branch if it is empty, into the new `directory`. Return the commit's hash."""
    public_url = remove_url_credentials(url)
    if not is_git_url(url) or not _REF_PATTERN.fullmatch(ref):
        hint = "give an https, ssh or file URL, optionally with `#branch`, `#tag` or `#commit`"
        raise CribError(ErrorCode.INVALID, f"{truncate_text(public_url)} is not a git URL with a plain ref", hint)
    directory.mkdir()
    try:
        _run_git(directory, "init", "--template=")
        _run_git(directory, "fetch", "--depth=1", "--no-tags", "--", url, ref or "HEAD")
        _run_git(directory, "checkout", "--detach", "FETCH_HEAD")
        return _run_git(directory, "rev-parse", "HEAD")
    except FileNotFoundError as error:
        raise CribError(ErrorCode.FAILED, "git is not installed", "install it, or give a directory") from error
    except subprocess.SubprocessError as error:
        cause = f"git timed out after {_TIMEOUT_SECONDS} s"
        if isinstance(error, subprocess.CalledProcessError):
            cause = error.stderr.strip()[-_MAX_STDERR_LENGTH:]
        message = f"cannot fetch {public_url}: {cause.replace(url, public_url)}"
        hint = "check that `git clone` of it works; a commit needs its full hash, and if it is gone, install again"
        # The original exception contains the URL with its credentials.
        raise CribError(ErrorCode.FAILED, message, hint) from None


def _run_git(directory: Path, *arguments: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in _REPOSITORY_VARIABLES}
    environment |= {"GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file", "GIT_LFS_SKIP_SMUDGE": "1"}
    command = ["git"]
    for override in _CONFIG_OVERRIDES:
        command += ["-c", override]
    process = subprocess.run(
        [*command, *arguments],
        cwd=directory,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_TIMEOUT_SECONDS,
        check=True,
    )
    return process.stdout.strip()
