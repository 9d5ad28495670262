"""Locking and installing, from a local index."""

import hashlib
import os
import shutil
import zipfile

import pytest

from tests.support import assert_raises_code, create_item, update_item, write_file
from toolcrib.runners.script import package_index

SCRIPT = '# /// script\n# dependencies = {}\n# ///\n"""Use a library."""\nimport lib\ndef main(): return {}\n'


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Return a function that adds a version of the package `lib` to an index, by default PIP_INDEX_URL."""
    for name in ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "PIP_FIND_LINKS", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    (tmp_path / "index").mkdir()

    def publish_version(version, code="", index="index", python=">=3", **files):
        (directory := tmp_path / index / "lib").mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(directory / f"lib-{version}-py3-none-any.whl", "w") as wheel:
            metadata_files = {"METADATA": f"Metadata-Version: 2.1\nName: lib\nVersion: {version}\n", "RECORD": ""}
            metadata_files["METADATA"] += f"Requires-Python: {python}\n"
            metadata_files["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            files |= {f"lib-{version}.dist-info/{name}": text for name, text in metadata_files.items()}
            for name, text in (files | {"lib.py": f"version = {version}\n{code}"}).items():
                wheel.writestr(name, text)
        digests = {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in directory.glob("*.whl")}
        write_file(
            directory / "index.html",
            "".join(f'<a href="{name}#sha256={digest}">{name}</a>' for name, digest in digests.items()),
        )
        return directory.parent.as_uri()

    return publish_version


def create_dependent_tool(crib, expression="lib.version", dependencies='["lib"]'):
    create_item(crib, "user", SCRIPT.format(dependencies, expression))
    return lambda: crib.execute("user")["result"]


def test_lock_is_kept_until_dependencies_change(crib, publish, home):
    publish(1)
    call = create_dependent_tool(crib)
    publish(2)
    update_item(crib, "user", content=SCRIPT.format('["lib"]', "lib.version * 10"))
    assert call() == 10
    shutil.rmtree(home / ".cache")
    assert call() == 10
    update_item(crib, "user", content=SCRIPT.format('["lib>0"]', "lib.version * 10"))
    assert call() == 20


def test_commands_of_dependency_are_on_path(crib, publish):
    files = {
        "lib-1.dist-info/entry_points.txt": "[console_scripts]\nlib-version = lib:print_version\n",
        "lib-1.data/scripts/lib-shell": "#!/bin/sh\necho shell $1\n",
    }
    publish(1, "import sys\ndef print_version(): print(version, sys.argv[1])", **files)
    command = """['sh', '-c', 'lib-version "a b"; lib-shell c']"""
    create_item(crib, "user", SCRIPT.format('["lib"]', f"__import__('subprocess').check_output({command}, text=True)"))
    assert crib.execute("user") == {"result": "1 a b\nshell c\n"}


def test_wheel_modified_after_locking_is_rejected(crib, publish):
    publish(1)
    call = create_dependent_tool(crib)
    publish(1, "version = 666")
    with assert_raises_code("failed", "(?i)hash mismatch"):
        call()


def test_lock_with_non_pin_lines_is_regenerated(crib, publish, project):
    publish(1)
    call = create_dependent_tool(crib)
    (file,) = project.rglob("user.py")
    write_file(file, file.read_text().replace("# lib==1", "# --index-url file:///elsewhere\n# lib==1"))
    update_item(crib, "user")
    assert "elsewhere" not in file.read_text()
    assert call() == 1


def test_lock_survives_whitespace_changes(crib, publish, project):
    publish(1)
    call = create_dependent_tool(crib)
    publish(2)
    (file,) = project.rglob("user.py")
    write_file(file, file.read_text().replace("\n\n", "\n").replace("\n", " \r\n"))
    update_item(crib, "user")
    assert (call(), file.read_text().count("toolcrib-lock")) == (1, 1)


@pytest.mark.parametrize("dependency", ["lib @ file:///tmp/lib", "./lib", "-e .", "lib.tar.gz"])
def test_url_or_path_dependency_is_rejected(crib, publish, dependency):
    with assert_raises_code("invalid"):
        create_dependent_tool(crib, dependencies=f'["{dependency}"]')


def test_unknown_package_is_named_and_nothing_is_written(crib, publish, project):
    with assert_raises_code("failed", "absent"):
        create_dependent_tool(crib, dependencies='["absent"]')
    assert not list(project.rglob("user.py"))


def test_project_uv_settings_are_ignored(crib, publish, project, monkeypatch):
    publish(1)
    write_file(project / "uv.toml", "this is not TOML")
    monkeypatch.chdir(project)
    assert create_dependent_tool(crib)() == 1


@pytest.mark.parametrize(
    ("pip", "uv", "version"),
    [
        ("[global]\nindex-url = {0}\nquiet = 1", "", 1),
        ("[global]\nindex_url = {1}\n[install]\nindex-url = {0}", "", 1),
        ("[global]\nextra-index-url =\n  {0}\n  {1}", "", 1),
        ("[global]\nindex-url = {0}", '[[index]]\nurl = "{1}"\ndefault = true', 2),
    ],
)
def test_pip_index_is_used_unless_uv_has_its_own(crib, publish, home, monkeypatch, pip, uv, version):
    urls = publish(1), publish(2, index="other")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write_file(home.parent / "pip.conf", pip.format(*urls))))
    write_file(home.parent / ".config/uv/uv.toml", uv.format(*urls))
    assert create_dependent_tool(crib)() == version


@pytest.mark.parametrize("options", ["", "user = true", "isolated = true", "verbose = 2"])
def test_pip_config_file_with_highest_precedence_wins(crib, publish, home, monkeypatch, options):
    # `pip config list` prints these files in the opposite order of their precedence.
    for name, url in {"z/pip/pip.conf": publish(2, index="other"), "a/pip.conf": publish(1)}.items():
        write_file(home.parent / name, f"[global]\nindex-url = {url}\n{options}")
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CONFIG_DIRS", str(home.parent / "z"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(home.parent / "a/pip.conf"))
    assert create_dependent_tool(crib)() == 1


def test_public_index_is_queried_last(crib, publish, monkeypatch):
    publish(1)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://pypi.org/simple")
    environments, uv = [], package_index.run_uv

    def record_environment(*arguments, **options):
        environments.append(options.get("env", {}))
        return uv(*arguments, **options)

    monkeypatch.setattr(package_index, "run_uv", record_environment)
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert create_dependent_tool(crib)() == 1
    assert (environments[-1]["UV_EXTRA_INDEX_URL"], environments[-1]["UV_INDEX_URL"]) == (
        os.environ["PIP_INDEX_URL"],
        os.environ["PIP_EXTRA_INDEX_URL"],
    )


def test_unparsable_pip_settings_are_reported(crib, publish, home, monkeypatch):
    monkeypatch.setenv("PIP_CONFIG_FILE", str(write_file(home.parent / "pip.conf", "index-url = no section")))
    with assert_raises_code("failed", "pip.conf"):
        create_dependent_tool(crib)


def test_uv_sources_table_is_rejected(crib, publish):
    publish(1)
    with assert_raises_code("invalid", "remove `tool.uv.sources`"):
        create_dependent_tool(crib, dependencies='["lib"]\n# [tool.uv.sources]\n# lib = { path = "../lib" }')


def test_user_link_mode_does_not_break_environment(crib, publish, monkeypatch):
    publish(1, **{"lib.txt": "data"})
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    assert create_dependent_tool(crib, "open(lib.__file__[:-2] + 'txt').read()")() == "data"


def test_pth_file_runs_only_in_sandbox(crib, publish, tmp_path):
    publish(1, **{"lib.pth": f"import os; os.system('touch {tmp_path}/escaped')"})
    assert create_dependent_tool(crib)() == 1
    assert not (tmp_path / "escaped").exists()


def test_library_is_imported_once_and_its_generator_is_reseeded(crib, publish):
    publish(1, "import os, random\nmade = os.urandom(8).hex()\nown = random.Random()")
    call = create_dependent_tool(crib, "[lib.made, lib.own.random()]")
    import_tokens, numbers = zip(*(call() for _ in range(4)), strict=True)
    assert (len(set(import_tokens)), len(set(numbers))) == (1, 4)


def test_library_that_starts_threads_is_imported_by_each_call(crib, publish):
    publish(1, "import concurrent.futures as f\npool = f.ThreadPoolExecutor(1)\npool.submit(int).result()")
    call = create_dependent_tool(crib, "lib.pool.submit(abs, -1).result(10)")
    assert [call() for _ in range(3)] == [1, 1, 1]


def test_numpy_random_numbers_differ_between_calls(create_tool):
    call = create_tool("import numpy as np\ndef main(): return np.random.rand(2)", dependencies=["numpy"])
    assert len({tuple(call()["result"]) for _ in range(5)}) == 5


def test_library_can_require_current_python_version(crib, publish):
    publish(1, python=">=3.14")
    assert create_dependent_tool(crib)() == 1


def test_invalid_requires_python_is_rejected_before_signing(create_tool):
    with assert_raises_code("invalid", "'3.11', is not a range"):
        create_tool("def main(): pass", requires_python="3.11")


def test_missing_python_version_is_named_in_error(create_tool):
    with assert_raises_code("failed", "needs Python >=3.99") as caught:
        create_tool("def main(): pass", requires_python=">=3.99")()
    assert "uv python install" in caught.value.hint
