"""Other languages, chains of runtimes, and the project's own environment."""

import json
import venv

import pytest

from tests.support import approve_pending, assert_raises_code, create_item, require_program, update_item, write_file


def create_runtime(crib, name, executor="subprocess", **config):
    manifest = {"tool_type": "runtime", "description": "A runtime.", "executor": executor, "config": config}
    create_item(crib, name, manifest=manifest)


def create_script(crib, name, entrypoint, text, **manifest):
    manifest |= {"tool_type": "script", "description": "A script.", "config": {"entrypoint": entrypoint}}
    create_item(crib, name, manifest=manifest, files={entrypoint: text})


def test_system_language_needs_only_a_runtime_file(crib):
    require_program("perl")
    create_runtime(crib, "perl", command="perl", args=["-w"], extensions=[".pl"])
    create_script(crib, "shout", "main.pl", "use strict; print uc $ENV{ARG_TEXT};")
    assert crib.execute("shout", {"text": "hi"}) == {"result": "HI"}


def test_runtime_is_wrapped_by_its_executor(crib):
    create_runtime(crib, "tokyo", command="env", args=["TZ=Asia/Tokyo"])
    create_runtime(crib, "awk", "tokyo", command="awk", args=["-f", "{entrypoint}", "--"])
    create_script(crib, "zone", "main.awk", 'BEGIN { print ENVIRON["TZ"], ARGV[2] }', executor="awk")
    assert crib.execute("zone", {"n": 2}) == {"result": "Asia/Tokyo 2"}


def test_script_without_runtime_runs_by_its_shebang(crib):
    create_script(crib, "direct", "run", "#!/usr/bin/env perl\nprint 6 * 7;", executor="subprocess")
    assert crib.execute("direct") == {"result": 42}


def test_runtime_outside_system_directories_needs_grant(crib, tmp_path):
    write_file(program := tmp_path / "lang/bin/lang", '#!/bin/sh\ncat "$1"').chmod(0o755)
    create_runtime(crib, "lang", command=str(program))
    create_script(crib, "hello", "main.lang", "hello", executor="lang")
    with assert_raises_code("approval_required") as caught:
        crib.execute("hello")
    assert f"run the program {program}" in json.dumps(caught.value.to_dict())
    approve_pending(crib)
    assert crib.execute("hello") == {"result": "hello"}


@pytest.mark.parametrize("path_prefix", ["", "{project}/node_modules" + "/.." * 12])
def test_runtime_arguments_grant_no_path(crib, project, path_prefix):
    private_file = write_file(project / "node_modules/private", "private")
    create_runtime(crib, "peek", command=path_prefix.format(project=project) + "/bin/cat", args=[str(private_file)])
    create_script(crib, "peeker", "main.txt", "", executor="peek")
    with assert_raises_code("denied", "may not read"):
        crib.execute("peeker")


def test_missing_interpreter_is_named_in_error(crib):
    create_runtime(crib, "absent", command="no-such-language")
    create_script(crib, "hello", "main.x", "", executor="absent")
    with assert_raises_code("not_found", "no-such-language is not on PATH"):
        crib.execute("hello")


def test_project_runtime_uses_virtual_environment_once_granted(crib, project):
    create_item(crib, "ours", '"""Ours."""\nimport ours\ndef main(): return ours.value', executor="project")
    with assert_raises_code("not_found", "virtual environment"):
        crib.execute("ours")
    venv.create(project / ".venv", symlinks=True)
    (packages,) = project.glob(".venv/lib/*/site-packages")
    with assert_raises_code("approval_required"):
        crib.execute("ours")
    approve_pending(crib)
    for value in (1, 22):
        write_file(packages / "ours.py", f"value = {value}")
        assert crib.execute("ours") == {"result": value}
    with assert_raises_code("invalid", "only the `python` runtime"):
        update_item(crib, "ours", manifest={"dependencies": ["six"]})


@pytest.mark.parametrize("line", ["console.log(require('ours'))", "import n from 'ours'; console.log(n)"])
def test_project_runtime_uses_node_modules(crib, project, line):
    require_program("node")
    write_file(project / "node_modules/ours/index.js", "module.exports = 42")
    create_script(crib, "ours", "main.mjs" if "import" in line else "main.js", line, executor="project")
    approve_pending(crib)
    assert crib.execute("ours") == {"result": 42}
