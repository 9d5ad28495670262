"""Sample items and helpers for the registry's tests."""

import shutil
import subprocess

from tests.support import require_program, write_file
from toolcrib.errors import CribError
from toolcrib.items.models import ItemBundle
from toolcrib.items.signature_line import attach_signature
from toolcrib.registry.packages import pack_bundle
from toolcrib.trust.approvals import ApprovalRequiredError
from toolcrib.trust.signatures import sign_bundle


def build_script(result=1, version="1.0.0", description="Give a number.", header=""):
    lines = "".join(f"# {line}\n" for line in [f'version = "{version}"', *header.splitlines()])
    block = f"# /// script\n# [tool.toolcrib]\n{lines}# ///\n"
    return f'{block}"""{description}"""\n\ndef main() -> int:\n    return {result}\n'


def build_skill(name, body="Say hello."):
    return f"---\nname: {name}\ndescription: How to {name}.\n---\n{body}\n"


def sign_package(key, bundle, category=""):
    return pack_bundle(attach_signature(bundle, sign_bundle(bundle, key)), category)


def build_package(key, item_id="number", version="1.0.0", result=1, description="Give a number."):
    main = f"{item_id}.py"
    return sign_package(
        key, ItemBundle(item_id, "tool", main, {main: build_script(result, version, description).encode()})
    )


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()
    }


def run_with_approvals(user, operation):
    """Run `operation`, approving each request that it raises."""
    for _ in range(5):
        try:
            return operation()
        except ApprovalRequiredError as error:
            user.run_coroutine(user.container.approval_service.approve_requests(error.requests))
    raise AssertionError("the operation still requests approvals")


def list_problem_codes(reply):
    return [problem["code"] for problem in reply["problems"]]


def get_outcome(operation):
    try:
        operation()
    except CribError as error:
        return error.code
    return "ok"


def clone_project(user, other_user, *, items=False):
    """Copy the lock file to the project of `other_user`. With `items`, copy the items too."""
    if items:
        shutil.copytree(user.project / ".ai", other_user.project / ".ai", dirs_exist_ok=True)
    shutil.copy(user.lock_file, other_user.lock_file)


def run_git(directory, *arguments, check=True):
    command = [require_program("git"), "-C", directory, "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run([*command, *arguments], check=check, capture_output=True)


def commit_files(directory, files):
    """Commit `files`, creating the repository if needed, and return its URL."""
    for name, text in files.items():
        write_file(directory / name, text)
    for arguments in (["init", "-b", "main"], ["add", "-A"], ["commit", "-m", "Change"]):
        run_git(directory, *arguments)
    return f"file://{directory}"
