"""The real Prettier and ruff. Prettier is installed from npm on first use."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

from tests.support import require_program
from toolcrib.storage.files import acquire_file_lock

NPM_ARGUMENTS = ["--no-audit", "--no-fund", "--ignore-scripts", "prettier@3.10.3"]
CACHE = Path.home() / ".cache/toolcrib-tests" / hashlib.sha256(str(NPM_ARGUMENTS).encode()).hexdigest()[:12]
# Copied before the `home` fixture changes HOME, which npm reads its configuration from.
_ENV = dict(os.environ)


def run_prettier(*paths):
    """Format files or directories in place, with Prettier's default options."""
    with acquire_file_lock(CACHE / "lock"):
        if not (CACHE / "done").exists():
            subprocess.run([require_program("npm"), "install", "--prefix", CACHE, *NPM_ARGUMENTS], check=True, env=_ENV)
            (CACHE / "done").touch()
    options = ["--write", "--no-config", "--no-editorconfig", "--log-level", "warn"]
    subprocess.run([CACHE / "node_modules/.bin/prettier", *options, *paths], check=True, cwd=CACHE, env=_ENV)


def run_ruff_format(*paths):
    """Format files or directories in place, with ruff's default options."""
    subprocess.run([sys.executable, "-m", "ruff", "format", "--isolated", "--no-cache", "--quiet", *paths], check=True)
