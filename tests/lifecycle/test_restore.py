"""`toolcrib restore` reaches every version in an item's history."""

import pytest

from tests.support import create_item, update_item

SCRIPT = '"""Return a word."""\n\ndef main():\n    return "{}"\n'


@pytest.fixture
def three_versions(crib):
    create_item(crib, "word", SCRIPT.format("good"))
    for value in ("bad1", "bad2"):
        update_item(crib, "word", content=SCRIPT.format(value))


def test_list_and_steps_reach_every_stored_version(crib, cli, three_versions):
    rows = cli("restore", "word", "--list").stdout.splitlines()[1:]
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [("1", '"bad1"'), ("2", '"good"')]
    assert crib.execute("word") == {"result": "bad2"}
    for expected in ("good", "bad1", "bad2"):
        version = cli("restore", "word", "--list", "--json").json["versions"][1]
        assert f'+    return "{expected}"' in version["diff"]
        assert cli("restore", "word", "--steps", version["steps"], "--json").json["digest"] == version["digest"]
        assert crib.execute("word") == {"result": expected}


def test_steps_include_the_last_version_of_a_deleted_item(crib, cli, three_versions):
    crib.execute("word", {"confirm": True}, action="delete")
    assert len(cli("restore", "word", "--list", "--json").json["versions"]) == 3
    cli("restore", "word", "--steps", 3)
    assert crib.execute("word") == {"result": "good"}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["word", "--steps", "3"], "no earlier version at step 3; it has 2"),
        (["word", "--steps", "0"], "not in the range"),
        (["word", "--steps", "1", "--list"], "--list does not go with --steps"),
        (["missing", "--list"], "no earlier version of missing"),
    ],
)
def test_invalid_restore_options_change_nothing(crib, cli, three_versions, arguments, expected):
    assert expected in cli("restore", *arguments, check=False).stderr
    assert crib.execute("word") == {"result": "bad2"}
