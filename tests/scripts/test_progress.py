"""A script's stderr becomes progress messages, and its temporary files are not returned."""

import asyncio

from toolcrib.runners.script.progress import StderrProgress
from toolcrib.toolbox.calls import CallContext, Caller, ClientCallbacks


def test_only_scratch_files_are_returned(create_tool):
    call = create_tool("""
        #!/bin/bash
        ls -A "$HOME" "$TMPDIR" | grep -c txt
        touch "$HOME/home.txt" "$TMPDIR/temporary.txt" "$TMPDIR/report.txt"
        mv "$TMPDIR/report.txt" "$TOOLCRIB_SCRATCH"
    """)
    for _ in range(2):
        reply = call()
        assert reply["result"] == 0
        assert [file["name"] for file in reply["files"]] == ["report.txt"]


async def test_secrets_are_masked_across_chunks_and_lines():
    messages = []

    async def report_progress(completed, total, message):
        messages.append((completed, message))

    secrets = {"TOKEN": "ghp_" + "a1B2" * 9, "KEY": "first-line-of-key\nsecond-line-of-key"}
    progress = StderrProgress(CallContext("tool", {}, Caller(), ClientCallbacks(report_progress), secrets=secrets))
    output = f"10%\r20%\r\n\ntoken {secrets['TOKEN']}\n{secrets['KEY']}\n{secrets['TOKEN'][:20]}"
    for byte in output.encode():
        progress.add_output(bytes([byte]))
        await asyncio.sleep(0)
    await progress.flush_messages()
    assert messages == list(enumerate(["10%", "20%", "token [secret TOKEN]", "[secret KEY]", "[secret KEY]"], 1))
