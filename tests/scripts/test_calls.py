"""How a script receives its arguments and returns its results."""

import gzip
import os
import shutil
from pathlib import Path

import pytest

from tests.support import assert_raises_code, call_execute, create_item, require_program, write_file
from toolcrib import Crib
from toolcrib.runners.script.output_files import read_output_file

SCRATCH = "import os, pathlib\nscratch = pathlib.Path(os.environ['TOOLCRIB_SCRATCH'])\n"


def test_stdin_is_empty_and_printing_does_not_affect_result(create_tool, project):
    call = create_tool("import os, sys\nprint('noise')\ndef main(): return [sys.stdin.read(), os.getcwd()]")
    assert call() == call() == {"result": ["", str(project)]}
    assert create_tool("def main(): print('said')", "printer")() == {"result": None, "stdout": "said"}


def test_large_arguments_and_results_are_not_truncated(create_tool):
    text = "é\n" * 2_500_000
    assert create_tool("def main(text: str): return text")(text=text)["result"] == text


@pytest.mark.parametrize(
    "script",
    [
        "#!/usr/bin/env python3\nimport json, os, sys\nprint(json.dumps([os.environ['ARG_DRY_RUN'], *sys.argv[1:]]))",
        "#!/usr/bin/env node\nconsole.log(JSON.stringify([process.env.ARG_DRY_RUN, ...process.argv.slice(2)]))",
        '#!/bin/bash\nprintf \'["%s"\' "$ARG_DRY_RUN"; printf \',"%s"\' "$@"; echo "]"',
    ],
    ids=["python", "node", "bash"],
)
def test_program_receives_flags_and_variables_without_expansion(create_tool, script):
    require_program("node")
    call = create_tool(script)
    reply = call(file_name="$(id) *", dry_run=False, force=True, sizes=[1, 2], args=["~", 3])
    assert reply["result"] == ["false", "--file-name", "$(id) *", "--force", "--sizes", "[1, 2]", "~", "3"]
    with assert_raises_code("invalid", "NUL"):
        call(text="a\0b")
    with assert_raises_code("invalid", "128 KB"):
        call(text="a" * 200_000)


def test_script_with_crlf_and_byte_order_mark_runs(crib, project):
    write_file(
        project / ".ai/tools/hello.sh", b"\xef\xbb\xbf#!/bin/bash\r\n# Greet.\r\nif true; then\r\necho hi\r\nfi\r\n"
    )
    create_item(crib, "hello")
    assert crib.execute("hello") == {"result": "hi"}


def test_directory_tool_can_use_its_modules_and_programs(crib, project):
    directory = project / ".ai/tools/kit"
    write_file(directory / "tool.yaml", "tool_type: script\ndescription: A kit.\nconfig: {entrypoint: main.py}\n")
    write_file(directory / "helper.py", "calls = []")
    write_file(directory / "run", "#!/bin/sh\necho ran").chmod(0o755)
    body = "helper.calls.append(1)\ndef main(): return [helper.calls, subprocess.getoutput(__file__[:-7] + 'run')]"
    write_file(directory / "main.py", "import helper, subprocess\n" + body)
    create_item(crib, "kit")
    assert [crib.execute("kit")["result"] for _ in range(3)] == [[[1], "ran"]] * 3


def test_tool_name_does_not_shadow_library(create_tool):
    assert create_tool("import csv\ndef main(): return next(csv.reader(['a,b']))", "csv")()["result"] == ["a", "b"]


def test_script_without_dependencies_has_only_standard_library(create_tool):
    with assert_raises_code("failed", "No module named 'pip'") as caught:
        create_tool("import pip\ndef main(): pass")()
    assert "`dependencies`" in caught.value.hint


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_can_use_the_tools_functions(project, method, tmp_path_factory):

    code = f'''"""Square."""
import multiprocessing
def square(n): return n * n
def main():
    with multiprocessing.get_context("{method}").Pool(2) as pool:
        return pool.map(square, [2, 3])
'''
    with Crib(project, home=tmp_path_factory.mktemp("h")) as crib:
        create_item(crib, "squares", code)
        assert crib.execute("squares") == crib.execute("squares") == {"result": [4, 9]}


def test_no_state_passes_between_calls(create_tool):
    call = create_tool(
        SCRATCH
        + """import json, random
def main():
    seen = [hasattr(json, "mark"), "MARK" in os.environ, os.listdir(scratch), os.umask(0o077) == 0o077]
    json.mark = os.environ["MARK"] = "1"
    (scratch / ".hidden/deep").mkdir(parents=True)
    return [seen, random.random(), os.getpid(), os.getppid()]
"""
    )
    observed_states, numbers, pids, parent_pids = zip(*(call()["result"] for _ in range(5)), strict=True)
    assert list(observed_states) == [[False, False, [], False]] * 5
    assert (len(set(numbers)), len(set(pids)), len(set(parent_pids))) == (5, 5, 1)


@pytest.mark.parametrize("change", ["['PYTHONTZPATH'] = '/x'", " |= {'PYTHONTZPATH': '/x'}"])
def test_variable_set_before_import_is_visible_to_it(create_tool, change):
    call = create_tool(f"import os\nos.environ{change}\nimport zoneinfo\ndef main(): return zoneinfo.TZPATH")
    assert call() == call() == call() == {"result": ["/x"]}


def test_open_files_threads_and_exit_handlers_finish(create_tool, project):
    call = create_tool(
        """
        import atexit, gzip, pathlib, threading, time
        plain, packed = open("out/plain", "w"), gzip.open("out/packed", "wt")
        def main():
            plain.write("plain"), packed.write("packed")
            atexit.register(pathlib.Path("out/exit").touch)
            threading.Timer(0.05, pathlib.Path("out/thread").touch).start()
        """,
        permissions={"write": ["out"]},
    )
    (project / "out").mkdir()
    call()
    assert sorted(os.listdir(project / "out")) == ["exit", "packed", "plain", "thread"]
    assert (project / "out/plain").read_text() == "plain"
    assert gzip.decompress((project / "out/packed").read_bytes()) == b"packed"


def test_path_arguments_are_checked_and_converted(create_tool, project):
    write_file(project / "in/a.txt", "text")
    (project / "in/link").symlink_to(write_file(project / "private", "private"))
    code = "from pathlib import Path\ndef main(files: list[Path]): return [file.read_text() for file in files]"
    call = create_tool(code, permissions={"read": ["in"]})
    assert call(files=["in/a.txt", str(project / "in/a.txt")])["result"] == ["text", "text"]
    for path in ("private", "in/link", "in/../private"):
        with assert_raises_code("approval_required") as caught:
            call(files=["in/a.txt", path])
        assert caught.value.details["add"] == {"read": ["private"]}
        assert 'permissions = { read = ["in", "private"] }' in caught.value.hint


def test_path_argument_with_tilde_is_rejected(create_tool, home):
    with assert_raises_code("invalid", "`~` is not expanded") as caught:
        create_tool("from pathlib import Path\ndef main(file: Path): pass")(file="~/notes")
    assert caught.value.hint == f"pass {home.parent}/notes"


def test_granted_file_is_readable_after_replacement(create_tool, project):
    call = create_tool("def main(): return open('notes').read()", permissions={"read": ["notes"]})
    for text in ("first", "second"):
        write_file(project / "draft", text).replace(project / "notes")
        assert call()["result"] == text


def test_program_built_in_granted_directory_runs_from_next_call(create_tool):
    call = create_tool("#!/bin/bash\n[ -e out ] || cp /bin/true out\n./out", permissions={"write": ["."]})
    with assert_raises_code("denied") as caught:
        call()
    assert "next call" in caught.value.hint
    assert call() == {"result": ""}


def test_scratch_files_are_returned_with_secrets_masked(create_tool, crib, project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    body = f"""def main():
    (scratch / "sub").mkdir()
    (scratch / "sub/a b.csv").write_text("key," + os.environ["TOKEN"])
    (scratch / ".cache").touch()
    (scratch / "link").symlink_to({str(write_file(project / "private", "private"))!r})
    (scratch / "directory").symlink_to({str(project)!r})
    os.mkfifo(scratch / "pipe")
"""
    reply = create_tool(SCRATCH + body, permissions={"env": ["TOKEN"]})()
    (file,), (link,) = reply["files"], reply.blocks
    assert (file["name"], link["type"], link["uri"]) == ("sub/a b.csv", "resource_link", file["uri"])
    assert read_output_file(crib.container.settings, file["uri"]) == (b"key,[secret TOKEN]", "text/csv")
    for uri in ((project / "private").as_uri(), file["uri"] + "/../../../../../config.toml", "file:///\0"):
        with assert_raises_code("not_found"):
            read_output_file(crib.container.settings, uri)


async def test_client_receives_image_and_can_read_its_link(connect, mode):
    code = '"""Draw."""\n' + SCRATCH + "def main(): (scratch / 'a.png').write_bytes(b'\\x89PNG')"
    async with connect(mode=mode) as client:
        await call_execute(client, "draw", {"content": code}, action="create")
        _, image, link = (await client.call_tool("execute", {"item_id": "draw"})).content
        assert (image.type, image.data) == ("image", "iVBORw==")
        assert (await client.read_resource(link.uri)).contents[0].blob == image.data


def test_output_files_and_snapshots_are_bounded(create_tool, configure, home):
    configure("[run]\nkept_files_mb = 1\nsnapshots = 2\nwarm = 0")
    code = SCRATCH + "def main(size: int): (scratch / 'a').write_bytes(b'.' * size)"
    paths = [Path(create_tool(code, f"tool{index}")(size=400_000)["files"][0]["path"]) for index in range(4)]
    assert [path.exists() for path in paths] == [False, False, True, True]
    assert len(os.listdir(home / ".cache/snapshots")) == 2
    assert "were dropped" in create_tool(code)(size=2_000_000)["note"]


def test_cache_can_be_deleted_between_calls(create_tool, home):
    call = create_tool(SCRATCH + "def main(): (scratch / 'a').touch(); return len(open(__file__).read()) > 0")
    assert call()["result"]
    shutil.rmtree(home / ".cache")
    assert call()["files"]


def test_unsandboxed_tool_has_user_files_and_variables(create_tool, project, monkeypatch):
    monkeypatch.setenv("PLAIN", "seen")
    write_file(project / ".env", "A=1")
    code = "import os\ndef main(): return [os.environ['PLAIN'], open('.env').read()]"
    assert create_tool(code, permissions={"unsandboxed": True})()["result"] == ["seen", "A=1"]
