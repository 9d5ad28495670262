"""`file_mb` limits the total that one call writes."""

import pytest

from tests.scripts.conftest import create_tool  # noqa: F401
from tests.support import assert_raises_code, write_file
from tests.swarm.support import ClaimedTask

WRITER = """
    import os, signal, tempfile
    def main(directory: str, count: int, prefix: str = "", mode: str = "close"):
        directory, files = os.path.expandvars(directory), []
        for index in range(count):
            path = f"{directory}/{prefix}{index}"
            files.append(file := open(path, "wb", buffering=0))
            if mode != "defer":
                file.write(bytes(1 << 20))
            if mode == "rename":
                os.rename(path, path + ".done")
            if mode == "unlink":
                os.unlink(path)
        for file in files if mode == "defer" else ():
            file.write(bytes(1 << 20))
        if mode in ("defer", "unlink"):
            signal.pause()
        return os.getppid()
"""


@pytest.fixture
def call_writer(create_tool, configure, project):  # noqa: F811
    configure("[run]\nfile_mb = 10")
    (project / "out").mkdir()
    return create_tool(WRITER, permissions={"write": ["out"]}, timeout=20)


@pytest.mark.parametrize("mode", ["close", "rename"])
@pytest.mark.parametrize("directory", ["out", "$TMPDIR"])
def test_many_small_files_are_stopped_at_the_limit(call_writer, project, directory, mode):
    with assert_raises_code("failed", "more than 10 MB") as caught:
        call_writer(directory=directory, count=180, mode=mode)
    assert caught.value.details["limit"] == "file_mb"
    assert len(list((project / "out").iterdir())) <= 11


@pytest.mark.parametrize("mode", ["defer", "unlink"])
def test_writes_to_open_files_are_counted(call_writer, mode):
    with assert_raises_code("failed", "more than 10 MB"):
        call_writer(directory="out", count=20, mode=mode)


def test_each_call_of_a_warm_process_has_its_own_total(call_writer):
    warm_pids = {call_writer(directory="out", count=8, prefix=prefix)["result"] for prefix in "abc"}
    assert len(warm_pids) == 1


def test_existing_and_removed_data_is_not_counted(create_tool, configure, project):  # noqa: F811
    configure("[run]\nfile_mb = 10")
    for name in "abc":
        write_file(project / "out" / name, bytes(6 << 20))
    script = """
        #!/bin/bash
        for name in a b c; do echo line >> out/$name; mv out/$name out/$name.old; done
        for index in $(seq 30); do head -c 1M /dev/zero > out/$index; : > /dev/null; rm out/$index; done
        echo done
    """
    assert create_tool(script, permissions={"write": ["out"]})() == {"result": "done"}


def test_scratch_directory_of_unsandboxed_tool_is_limited(create_tool, configure):  # noqa: F811
    configure("[run]\nfile_mb = 10")
    with assert_raises_code("failed", "more than 10 MB"):
        create_tool(WRITER, permissions={"unsandboxed": True}, timeout=20)(
            directory="$TOOLCRIB_SCRATCH", count=20, mode="defer"
        )


def test_swarm_command_is_limited(crib, configure):
    configure("[run]\nfile_mb = 10")
    forge = ClaimedTask(crib, "forge")
    command = "for index in $(seq {0}); do head -c 1M /dev/zero > {0}-$index; done"
    assert [forge("shell", command=command.format(count))["exit_code"] for count in (7, 8)] == [0, 0]
    result = forge("shell", command=command.format(180))
    assert result["exit_code"] == 137 and "file_mb" in result["stderr"]
