"""Each shipped example, sandboxed, with the permissions that it declares."""

import base64
import json
import shutil
import site
import subprocess
import venv
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.postgres import postgres_url  # noqa: F401
from tests.sandbox.servers import run_web_server
from tests.support import approve_pending, assert_raises_code, create_item, require_program, write_file
from toolcrib.runners.script.output_files import read_output_file

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def install_example(crib, project):
    """Return a function that signs and approves an example, replacing the first of `ports` with the second."""

    def copy_and_approve(name, ports=("", "")):
        (file,) = EXAMPLES.glob(f".ai/tools/*/{name}.*")
        write_file(project / file.relative_to(EXAMPLES), file.read_text().replace(*map(str, ports)))
        create_item(crib, name)
        approve_pending(crib)
        return lambda **arguments: crib.execute(name, arguments)

    return copy_and_approve


def test_text_examples_need_no_grant(install_example):
    require_program("node")
    assert install_example("word_count")(text="Ça va, ça va", top=1) == {"result": {"words": 4, "commonest": {"ça": 2}}}
    slugify = install_example("slugify")
    assert [slugify(title=title)["result"] for title in (" $(Two)\nlines!", "2024", "Été")] == [
        "two-lines",
        "2024",
        "été",
    ]
    assert install_example("url_parts")(url="http://a.example:81/b?c=d")["result"]["query"] == {"c": "d"}


def test_run_tests_summarises_the_failures(install_example, project):
    venv.create(project / ".venv", symlinks=True)
    (packages,) = project.glob(".venv/lib/*/site-packages")
    for name in ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        shutil.copytree(Path(site.getsitepackages()[0], name), packages / name)
    shutil.copy(Path(site.getsitepackages()[0], "py.py"), packages)
    write_file(project / ".env", "KEY=private")
    write_file(project / "maths.py", "def double(n): return n + 2")
    tests = "from maths import double\ndef test_two(tmp_path): assert double(2) == 4\n"
    tests += "def test_three(): assert double(3) == 6"
    write_file(project / "tests/test_maths.py", tests)
    run_tests = install_example("run_tests")
    failure = {"test": "tests/test_maths.py::test_three", "where": "tests/test_maths.py:3"}
    failure["reason"] = "assert 5 == 6\n +  where 5 = double(3)"
    assert run_tests() == {"result": {"passed": 1, "failed": 1, "failures": [failure]}}
    write_file(project / "maths.py", "def double(n): return n * 2")
    assert run_tests()["result"] == {"passed": 2, "failed": 0, "failures": []}


def test_git_summary_reads_the_log(install_example, project):
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    for author, file in (("Ana", "a é.txt"), ("Bo", "b.txt"), ("Ana", "b.txt")):
        write_file(project / file, author)
        for arguments in (["add", file], ["commit", "-qm", f"Edit {file}"]):
            subprocess.run(
                ["git", "-c", f"user.name={author}", "-c", "user.email=a@b", *arguments], cwd=project, check=True
            )
    assert install_example("git_summary")()["result"] == {
        "authors": {"Ana": 2, "Bo": 1},
        "files": {"b.txt": 2, "a é.txt": 1},
        "latest": ["Edit b.txt", "Edit b.txt", "Edit a é.txt"],
    }


def test_query_database_reaches_a_real_server(install_example, project, postgres_url):  # noqa: F811
    write_file(project / ".env", f"DATABASE_URL={postgres_url}")
    query = install_example("query_database", (5432, urlsplit(postgres_url).port))
    rows = query(sql="select n, date '2020-01-01' + n as day from generate_series(1, 9) n", limit=2)["result"]
    assert rows == [{"n": 1, "day": "2020-01-02"}, {"n": 2, "day": "2020-01-03"}]
    with assert_raises_code("failed", "read-only transaction"):
        query(sql="create table t (a int)")


def test_chart_csv_returns_an_image(install_example, project, crib, create_tool):
    shutil.copytree(EXAMPLES / "data", project / "data")
    chart = install_example("chart_csv")
    for _ in range(2):
        reply = chart(file="data/sales.csv", by="region", total="units")
        assert reply["result"] == {"North": 255, "South": 175, "West": 105}
        image, link = reply.blocks
        assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
        assert read_output_file(crib.container.settings, link["uri"]) == (base64.b64decode(image["data"]), "image/png")
    write_file(project / "data/codes.csv", "code,n\nNA,1\n007,2\n7,3")
    assert chart(file="data/codes.csv", by="code", total="n", chart=False)["result"] == {"NA": 1, "007": 2, "7": 3}
    with assert_raises_code("approval_required") as caught:
        chart(file=str(write_file(project / "private.csv", "a,b")), by="a", total="b")
    assert caught.value.details["add"] == {"read": ["private.csv"]}
    assert_pandas_values_are_converted_losslessly(create_tool)


def assert_pandas_values_are_converted_losslessly(create_tool):
    """Share the environment of chart_csv, which is slow to install."""
    code = """
        import pandas as pd
        def main(twice: bool = False):
            table = pd.DataFrame({"region": ["N", "S", "N"], "units": [1, 2, 3]})
            days = pd.Series(["2020-01-02"], dtype="datetime64[ns]").to_numpy()
            tables = [table.groupby("region").sum(), table[table.units > 2], table.set_index("region").units, days]
            return table[["units", "units"]] if twice else tables
    """
    call = create_tool(code, dependencies=["matplotlib", "pandas"])
    assert call()["result"] == [
        [{"region": "N", "units": 4}, {"region": "S", "units": 2}],
        [{"region": "N", "units": 3}],
        [["N", 1], ["S", 2], ["N", 3]],
        ["2020-01-02T00:00:00"],
    ]
    with assert_raises_code("failed", "two columns have one name"):
        call(twice=True)


def test_call_service_masks_its_token_and_reaches_one_server(install_example, home, monkeypatch, cli):
    token = "tok-4f9a-never-shown"
    monkeypatch.setenv("SERVICE_TOKEN", token)
    with run_web_server() as service, run_web_server() as other_server:
        call = install_example("call_service", (8080, service.port))
        assert call()["result"] == {"path": "/status", "authorization": "Bearer [secret SERVICE_TOKEN]"}
        with assert_raises_code("denied", f"localhost:{other_server.port}") as caught:
            call(url=f"http://localhost:{other_server.port}/")
    assert other_server.seen == []
    log = cli("log", "--json").stdout
    assert "call_service" in log
    assert token not in json.dumps(caught.value.to_dict()) + log
    assert not [file for file in home.rglob("*") if file.is_file() and token.encode() in file.read_bytes()]
