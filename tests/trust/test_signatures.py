"""Item signatures and signer trust."""

import subprocess
from dataclasses import replace
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.support import ADD, assert_raises_code, create_item, require_program, write_file
from toolcrib import Crib
from toolcrib.items.models import ItemBundle
from toolcrib.items.signature_line import attach_signature, detach_signature
from toolcrib.trust import signatures, sshsig

KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
BUNDLE = ItemBundle(
    "a", "tool", "tool.yaml", {"tool.yaml": b"description: A.\n", "main.py": ADD.encode()}, is_directory=True
)
SIGNED = attach_signature(BUNDLE, signatures.sign_bundle(BUNDLE, KEY))
deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=500)


def get_signature_state(bundle):
    return signatures.verify_bundle(*detach_signature(bundle)).state


def test_signatures_interoperate_with_ssh_keygen(crib, home, tmp_path):
    keygen = require_program("ssh-keygen")
    created = create_item(crib, "add", ADD)
    message, _, signature = Path(created["path"]).read_text().splitlines()[-1].removeprefix("# ").partition(" sig=")
    signature_file = write_file(
        tmp_path / "sig", f"-----BEGIN SSH SIGNATURE-----\n{signature}\n-----END SSH SIGNATURE-----\n"
    )
    allowed_signers = write_file(tmp_path / "allowed", f"me {crib.container.signers.public_key}\n")
    verify = [keygen, "-Y", "verify", "-f", allowed_signers, "-I", "me", "-n", "toolcrib", "-s", signature_file]
    assert created["signature"]["signer"] in subprocess.check_output(verify, input=message, text=True)
    sign = [keygen, "-q", "-Y", "sign", "-f", home / ".state/signing_key", "-n", "toolcrib"]
    keygen_signature = "".join(subprocess.check_output(sign, input=message, text=True).splitlines()[1:-1])
    assert sshsig.verify_message(keygen_signature, "toolcrib", message.encode()) == crib.container.signers.public_key
    assert sshsig.verify_message(keygen_signature, "git", message.encode()) is None
    assert (home / ".state").stat().st_mode & 0o777 == 0o700


@deterministic
@given(st.sampled_from(sorted(SIGNED.files)), st.data(), st.binary(max_size=3), st.integers(0, 3))
def test_any_change_to_signed_content_is_detected(name, data, inserted, removed):
    before = SIGNED.files[name]
    offset = data.draw(st.integers(0, len(before)))
    after = before[:offset] + inserted + before[offset + removed :]
    # The blank line before the signature line is not signed.
    assume(after.replace(b"\r\n", b"\n").rstrip() not in (before.rstrip(), before.replace(b"\n\n#", b"\n#").rstrip()))
    assert get_signature_state(SIGNED) == "signed"
    assert get_signature_state(SIGNED.with_file(name, after)) != "signed"


def test_signature_covers_the_id_the_type_and_each_path():
    moved = {"tool.yaml": SIGNED.files["tool.yaml"], "other.py": SIGNED.files["main.py"]}
    lines = SIGNED.files["tool.yaml"].splitlines(keepends=True)
    for changed in (
        replace(SIGNED, id="b"),
        replace(SIGNED, item_type="directive"),
        replace(SIGNED, files=moved),
        SIGNED.with_file("extra", b""),
        SIGNED.with_file("tool.yaml", lines[-1] + lines[0]),
    ):
        assert get_signature_state(changed) == "modified"


def test_signature_survives_crlf_line_endings(crib):
    path = Path(
        create_item(crib, "hello", "#!/usr/bin/env bash\n# Say hello.\nif true; then\n  echo hello\nfi\n")["path"]
    )
    write_file(path, path.read_bytes().replace(b"\n", b"\r\n"))
    assert crib.execute("hello") == {"result": "hello"}


def test_tool_of_another_signer_runs_only_while_the_signer_is_trusted(project, crib, cli, tmp_path):
    with Crib(project, home=tmp_path / "colleague") as colleague:
        signer = create_item(colleague, "add", ADD)["signature"]["signer"]
    assert crib.search("add")["items"][0]["status"] == "untrusted"
    assert cli("trust", "add", check=False).returncode == 1
    with assert_raises_code("untrusted") as caught:
        crib.execute("add", {"a": 1})
    assert f"toolcrib trust {signer}" in caught.value.hint
    cli("trust", signer, "--yes")
    assert crib.search("add")["items"][0]["status"] == "verified"
    assert crib.execute("add", {"a": 1}) == {"result": 2}
    cli("trust", tmp_path / "colleague/.state/signing_key.pub", "--revoke")
    with assert_raises_code("untrusted"):
        crib.execute("add", {"a": 1})


def test_every_executor_in_the_chain_is_verified(crib):
    runtime = Path(create_item(crib, "dash", manifest={"tool_type": "runtime", "config": {"command": "sh"}})["path"])
    create_item(crib, "hello", "#!/bin/sh\n# Say hello.\necho hello\n", executor="dash")
    assert crib.execute("hello") == {"result": "hello"}
    write_file(runtime, runtime.read_text().replace("command: sh", "command: bash"))
    with assert_raises_code("modified", "dash changed"):
        crib.execute("hello")
