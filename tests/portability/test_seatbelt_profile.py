"""The Seatbelt profile. It is only generated here: enforcing it needs macOS.

After an intended change, run this file with `TOOLCRIB_UPDATE_SNAPSHOTS=1` and review the diff of the snapshot.
"""

import os
import re
from pathlib import Path

from tests.support import write_file
from toolcrib.runners.sandbox import Sandbox, system
from toolcrib.runners.sandbox.supervisor.seatbelt import build_profile
from toolcrib.settings import Settings

SNAPSHOT = Path(__file__).with_name("seatbelt_profile.sb")
PROJECT = "/Users/ada/my project"
CONFINEMENT = {
    "rules": [
        ("read", "/opt/homebrew/Cellar"),
        ("run", "/opt/homebrew/Cellar/node/26.0.0"),
        ("granted", f"{PROJECT}/docs"),
        ("write", "/Users/ada/.ai/.cache/run/1"),
    ],
    "grants": [
        {"root": f"{PROJECT}/docs", "is_writable": False, "denied_paths": [], "read_only_paths": []},
        {
            "root": f"{PROJECT}/out",
            "is_writable": True,
            "denied_paths": [f"{PROJECT}/out/secret"],
            "read_only_paths": [f"{PROJECT}/out/.git/hooks"],
        },
    ],
    "credential_globs": {"patterns": (".env", ".env.*"), "exceptions": ("*.example",)},
    "owned_directories": ["/Users/ada/.ai/.cache/run/1"],
    "hosts": ["example.com"],
}


def test_profile_matches_snapshot():
    profile = build_profile(CONFINEMENT, [3128], PROJECT) + "\n"
    if os.environ.get("TOOLCRIB_UPDATE_SNAPSHOTS"):
        SNAPSHOT.write_text(profile)
    assert profile == SNAPSHOT.read_text()


def test_profile_without_permissions_is_balanced_and_has_no_network_access(home, project):
    plan = Sandbox(Settings(home), project).build_plan(["true"])
    profile = build_profile(plan["confinement"], [], plan["cwd"])
    syntax = re.sub(r'"(?:[^"\\]|\\.)*"', "", profile)
    assert syntax.count("(") == syntax.count(")")
    assert '"' not in syntax
    assert [line for line in profile.splitlines() if str(project) in line] == [
        f'(allow file-read-data (literal "{project}"))'
    ]
    assert "(remote " not in profile
    assert "trustd" not in profile


def test_only_permitted_homebrew_package_is_executable(home, project, tmp_path, monkeypatch):
    cellar = tmp_path / "homebrew/Cellar"
    for name in ("git", "curl"):
        write_file(cellar / name / "1.0/bin" / name, "").chmod(0o755)
    monkeypatch.setattr(system, "_HOMEBREW_CELLARS", (str(cellar),))
    plan = Sandbox(Settings(home), project, programs=[str(cellar / "git/1.0/bin/git")]).build_plan(["true"])
    rules = [line for line in build_profile(plan["confinement"], []).splitlines() if str(cellar) in line]
    assert {rule.split('"')[1]: "process-exec" in rule for rule in rules} == {
        str(cellar): False,
        str(cellar / "git/1.0"): True,
        str(cellar / "git/1.0/bin/git"): True,
    }
