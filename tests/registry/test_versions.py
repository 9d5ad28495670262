import pytest

from tests.support import assert_raises_code
from toolcrib.registry.versions import matches_version_range, parse_version, select_latest_version

VERSIONS = ["0.0.3", "0.2.0", "0.2.5", "1.0.0", "1.2.0", "1.2.9", "1.10.0", "2.0.0-rc.1", "2.0.0"]


def test_versions_sort_by_semantic_versioning():
    labels = ["alpha", "alpha.1", "alpha.beta", "beta", "beta.2", "beta.11", "rc.1"]
    ascending = [*(f"1.0.0-{label}" for label in labels), "1.0.0", "1.9.0", "1.10.0"]
    assert sorted(set(ascending), key=parse_version) == ascending
    assert (select_latest_version(VERSIONS[:-1]), select_latest_version(["2.0.0-rc.1"]), select_latest_version([])) == (
        "1.10.0",
        "2.0.0-rc.1",
        None,
    )


@pytest.mark.parametrize(
    ("version_range", "expected"),
    [
        ("1.2.0", "1.2.0"),
        ("v1.2", "1.2.0"),
        ("==1", "1.0.0"),
        ("^1.2", "1.2.0 1.2.9 1.10.0"),
        ("^0.2", "0.2.0 0.2.5"),
        ("^0.0.3", "0.0.3"),
        ("^0", "0.0.3 0.2.0 0.2.5"),
        ("~1.2.1", "1.2.9"),
        ("1.x", "1.0.0 1.2.0 1.2.9 1.10.0"),
        ("1.2.*", "1.2.0 1.2.9"),
        (">= 1.2.1, <2", "1.2.9 1.10.0"),
        (">1.10", "2.0.0"),
        ("2.0.0-rc.1", "2.0.0-rc.1"),
        ("^2.0.0-rc.0", "2.0.0-rc.1 2.0.0"),
    ],
)
def test_range_matches_expected_versions(version_range, expected):
    assert [version for version in VERSIONS if matches_version_range(version, version_range)] == expected.split()


@pytest.mark.parametrize("version_range", ["newest", "1.2.3.4", "^", "1 || 2", "!=1"])
def test_malformed_range_is_rejected(version_range):
    with assert_raises_code("invalid", "not a version"):
        matches_version_range("1.0.0", version_range)
