"""A Markdown formatter never silently disables a denial."""

import pytest

from tests.formatters import run_prettier
from tests.support import assert_raises_code, write_file
from toolcrib import CribError

# Each denial matches `sql(query=QUERY)`.
QUERY = "rm -rf /a/x/b/drop_me.env | drop table users"
DENIALS = [
    "sql where query = *drop*",
    "sql where query = *drop table*",
    "sql where query = *drop*table*",
    "sql where query = *drop_*",
    "sql where query = *_me*",
    "sql where query = *drop_me*",
    "sql where query = ***drop***",
    'sql where query = "*drop*"',
    "sql where query = *rm -rf /*",
    "sql where query = rm -rf /a/*/b/*",
    "sql where query = *.env*",
    "sql where query = **/x/*",
    "sql where query = *[dD]rop*",
    "sql where query = *users and query = rm*",
    "sql where * = *drop*",
    "sql where *uer* = rm*",
    "*ql where query = rm*",
    "*q*",
    "github.*, s*",
    "*_delete, drop_*, sql",
    r"sql where query = \*drop\*",
    "sql where query = `*drop table*`",
    "`*q*` where `*` = `*drop_*`",
]
LAYOUTS = [
    "- [F-1] No drops.\n  - deny: {}\n",
    "- [F-1] No *wildcards.\n  deny: {}\n",
    "### [F-1] No drops.\n\n*Never.* deny: {}\nseverity: high\n",
    "- [F-1] A rule whose text is long enough to wrap. (deny: {})\n",
    "| Id | Rule |\n|-|-|\n| [F-1] | deny: {} |\n",
]


@pytest.fixture
def call_sql(crib, project):
    """Return a function that writes a policy, calls `sql` and returns the error code, or "ok"."""

    @crib.toolbox.tool()
    def sql(query: str) -> None:
        """Run a query."""

    def call_with_policy(policy_text, query=QUERY):
        write_file(project / ".ai/policy/rules.md", policy_text)
        try:
            crib.execute("sql", {"query": query})
        except CribError as error:
            return error.code
        return "ok"

    return call_with_policy


@pytest.mark.parametrize("prose_wrap", ["preserve", "always", "never"])
def test_prettier_leaves_each_denial_enforced_or_reported(call_sql, tmp_path, prose_wrap):
    sources = [layout.format(denial) for layout in LAYOUTS for denial in DENIALS]
    directory = tmp_path / "policies"
    paths = [write_file(directory / f"{index}.md", source) for index, source in enumerate(sources)]
    run_prettier("--prose-wrap", prose_wrap, "--print-width", "60", *paths)
    formatted_sources = [path.read_text() for path in paths]
    assert formatted_sources != sources
    assert [text for text in formatted_sources if call_sql(text) not in ("denied", "invalid")] == []


def test_unformatted_denials_are_enforced(call_sql):
    assert [denial for denial in DENIALS if call_sql(LAYOUTS[0].format(denial)) != "denied"] == []


def test_patterns_in_backticks_survive_prettier(call_sql, tmp_path):
    paths = [write_file(tmp_path / f"{index}.md", layout.format(DENIALS[-1])) for index, layout in enumerate(LAYOUTS)]
    run_prettier(*paths)
    assert {call_sql(path.read_text()) for path in paths} == {"denied"}


@pytest.mark.parametrize(
    "denial",
    ["sql where query = _drop_", "sql where _ = drop_", "sql where query = _ drop _", r"delete\__, _\_drop"],
)
def test_rewritten_wildcards_are_an_error_that_names_the_line_and_the_fix(crib, call_sql, denial):
    call_sql(LAYOUTS[0].format(denial))
    with assert_raises_code("invalid", r"rules.md:2: this denial is ambiguous.*backticks"):
        crib.execute("sql", {"query": "select 1"})


@pytest.mark.parametrize(
    "continuation", ["sql where query = *drop\n    table*", "deploy,\n    sql", "sql\n    where query = x"]
)
def test_a_wrapped_denial_is_an_error(call_sql, continuation):
    assert call_sql(LAYOUTS[0].format(continuation)) == "invalid"


@pytest.mark.parametrize(
    ("pattern", "matching_query", "other_query"),
    [
        ("`_drop_`", "_drop_", "a drop b"),
        (r"\_drop\_", "_drop_", "a drop b"),
        ("*_secret_*", "a_secret_b", "a secret b"),
        ("_private*", "_private_key", "xprivate"),
        ("drop_*", "drop_me", "dropped"),
        ("*/__init__.py", "a/__init__.py", "a/init.py"),
        ("mcp__a__b", "mcp__a__b", "mcp_a_b"),
        (r"\[ab\]\*", "b1", "c1"),
    ],
)
def test_literal_underscores_and_escapes_keep_their_meaning(call_sql, pattern, matching_query, other_query):
    policy_text = f"- _[F-1]_ _Never_ do this. deny: sql where query = {pattern}\n"
    assert (call_sql(policy_text, matching_query), call_sql(policy_text, other_query)) == ("denied", "ok")


def test_a_pipe_in_a_table_is_escaped_or_an_error(call_sql):
    assert call_sql(r"| [F-1] | deny: sql where query = `*env \| drop*` |") == "denied"
    assert call_sql("| [F-1] | deny: sql where query = rm* | Added in March |") == "invalid"
