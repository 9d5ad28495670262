"""Installs the clients that `package.json` pins, outside the project: `python3 tests/real_clients/installation.py`."""

import json
import shutil
import subprocess
from pathlib import Path

# Resolved on import, before a test changes HOME.
INSTALLATION_DIRECTORY = Path.home() / ".cache/toolcrib-tests/clients"
BINARY_DIRECTORY = INSTALLATION_DIRECTORY / "node_modules/.bin"
_MANIFEST_FILE = Path(__file__).with_name("package.json")


def list_missing_packages():
    """Return the pinned packages that are not installed at their pinned version."""
    pinned_versions = json.loads(_MANIFEST_FILE.read_text())["dependencies"]
    return [f"{name}@{version}" for name, version in pinned_versions.items() if _read_version(name) != version]


def install_clients():
    if list_missing_packages():
        INSTALLATION_DIRECTORY.mkdir(parents=True, exist_ok=True)
        shutil.copy(_MANIFEST_FILE, INSTALLATION_DIRECTORY)
        command = ["npm", "install", "--no-audit", "--no-fund", "--no-package-lock"]
        subprocess.run(command, cwd=INSTALLATION_DIRECTORY, check=True)


def _read_version(package_name):
    manifest_file = INSTALLATION_DIRECTORY / "node_modules" / package_name / "package.json"
    return json.loads(manifest_file.read_text())["version"] if manifest_file.exists() else None


if __name__ == "__main__":
    install_clients()
