"""Sets up `.venv`, then runs the demo, the tests or the linters. It needs only the Python in `.python-version`.

python3 dev.py demo
python3 dev.py test [pytest's arguments]
python3 dev.py fast     the tests that are not marked `slow`
python3 dev.py lint
python3 dev.py pin      writes constraints.txt, and the pins of the servers that the tests install
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
BIN = ROOT / ".venv" / "bin"
VERSION = (ROOT / ".python-version").read_text().strip()
POSTGRES = ROOT / ".venv" / "postgres"
PARALLEL = ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile"]


def run_in_venv(program: str | Path, *arguments: str | Path) -> None:
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if code := subprocess.call([BIN / program, *arguments], cwd=ROOT, env=env):
        sys.exit(code)


def create_venv() -> None:
    if not (python := shutil.which(f"python{VERSION}")):
        hint = f"install it, as with `uv python install {VERSION}`"
        sys.exit(f"error: Toolcrib needs python{VERSION} on your PATH\nhint: {hint}")
    subprocess.run([python, "-m", "venv", "--clear", BIN.parent], cwd=ROOT, check=True)


def install_packages(*requirements: str) -> None:
    if not ((BIN / "uv").exists() and (BIN / f"python{VERSION}").exists()):
        create_venv()
        run_in_venv("python", "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt", "uv")
    run_in_venv(
        "uv",
        "pip",
        "install",
        "--quiet",
        "--compile-bytecode",
        "-p",
        BIN / "python",
        "-c",
        "constraints.txt",
        *requirements,
    )


def install_postgres() -> None:
    """Install PostgreSQL from conda-forge. The tests start it, and are skipped if it is missing."""
    conda = shutil.which("micromamba") or shutil.which("mamba") or shutil.which("conda")
    if conda and not (POSTGRES / "bin" / "initdb").exists() and "TOOLCRIB_TEST_POSTGRES" not in os.environ:
        channel = ["--override-channels", "--channel", "conda-forge"]
        subprocess.call([conda, "create", "--quiet", "--yes", "--prefix", POSTGRES, *channel, "postgresql", "pgvector"])


def main(command: str = "", *arguments: str) -> None:
    if sys.platform == "win32":
        sys.exit("error: Toolcrib does not run on Windows\nhint: run it inside WSL 2, which `wsl --install` sets up")
    if command not in ("demo", "test", "fast", "lint", "pin"):
        sys.exit(__doc__)
    install_packages(*(["-e", "."] if command == "demo" else ["-e", ".[all]", "--group", "dev"]))
    if command == "demo":
        run_in_venv("toolcrib", "demo")
    elif command == "test":
        install_postgres()
        run_in_venv("pytest", *(arguments or PARALLEL))
    elif command == "fast":
        run_in_venv("pytest", *PARALLEL, "-m", "not slow", *arguments)
    elif command == "lint":
        run_in_venv("ruff", "check", ".")
        run_in_venv("ruff", "format", "--check", ".")
        run_in_venv("mypy")
        run_in_venv("lint-imports")
    else:
        pin = ["pip", "compile", "--universal", "--python-version", VERSION, "-q", "--no-header", "--no-annotate"]
        run_in_venv("uv", *pin, "pyproject.toml", "--all-extras", "--group", "dev", "-o", "constraints.txt")
        run_in_venv("uv", *pin, "tests/upstream/servers.in", "-o", "tests/upstream/servers.txt")


if __name__ == "__main__":
    main(*sys.argv[1:])
