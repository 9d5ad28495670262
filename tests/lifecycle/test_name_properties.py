"""For any id, category or file name, an item is either rejected whole or stored at the expected path and readable."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import ADD, create_item
from toolcrib import Crib, CribError

PIECES = ["a", "B", "1", "é", "長", "-", "_", " ", ".", "..", ".env", ".git", "*", "~", "\\", "\n", "\0", "x" * 130]
NAMES = st.sampled_from(["a", "lib", ".."]) | st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
VALID_NAMES = st.from_regex(r"[a-z][a-z0-9]{0,8}[_-][A-Z0-9]{1,8}", fullmatch=True)
VALID_PATHS = st.lists(VALID_NAMES, min_size=1, max_size=3).map("/".join)
seeded = settings(
    derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)


def try_create_item(tmp_path, item_id="add", category="", name="data.txt"):
    """Return True if the item was created. Either way, assert that exactly the expected files exist."""
    root = Path(tempfile.mkdtemp(dir=tmp_path))
    project = root / "around" / "project"
    (project / ".ai").mkdir(parents=True)
    with Crib(project) as crib:
        try:
            create_item(crib, item_id, files={"main.py": ADD, name: "kept"}, category=category)
        except CribError as error:
            assert (error.code, bool(error.hint)) == ("invalid", True)
            expected = set()
        else:
            assert crib.load(item_id, file=name)["content"] == "kept"
            expected = {project / ".ai/tools" / category / item_id / file for file in ("tool.yaml", "main.py", name)}
    assert {path for path in root.rglob("*") if path.is_file()} == expected
    return bool(expected)


@seeded
@given(NAMES | PATHS)
def test_any_id_is_rejected_or_stored_at_its_path(tmp_path, item_id):
    try_create_item(tmp_path, item_id=item_id)


@seeded
@given(PATHS)
def test_any_category_is_rejected_or_stored_at_its_path(tmp_path, category):
    try_create_item(tmp_path, category=category)


@seeded
@given(PATHS)
def test_any_file_name_is_rejected_or_stored_at_its_path(tmp_path, name):
    try_create_item(tmp_path, name=name)


@settings(seeded, max_examples=25)
@given(VALID_NAMES, VALID_PATHS, VALID_PATHS)
def test_valid_names_are_accepted(tmp_path, item_id, category, name):
    assert try_create_item(tmp_path, item_id=item_id, category=category, name=name)
