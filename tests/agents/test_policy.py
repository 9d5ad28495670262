"""Parsing, versioning and enforcing the project policy."""

import pytest

from tests.support import assert_raises_code, create_item, write_file
from toolcrib.agents.policy.parser import parse_rulebook
from toolcrib.toolbox.calls import Caller

RULES = """# Rules

Prose, which may cite [F-101].

- [P-001] Prefer small changes.
- [F-101] Never drop a table.
  - deny: sql where query = `*drop table*`
- [R-201] Ask before a release. (severity: critical)
  - deny: deploy, github.release_* where env = prod
- [S-301] Write plain English.

```md
- [F-101] An example.
```
"""


@pytest.fixture
def write_policy(project):
    return lambda text, name="rules.md": write_file(project / ".ai/policy" / name, text)


@pytest.fixture
def tool_calls(crib):
    """Register `sql` and `deploy`, and return the list of their calls."""
    calls = []

    @crib.toolbox.tool()
    def sql(query: str | list[str] | dict[str, str]) -> None:
        """Run a query."""
        calls.append(query)

    @crib.toolbox.tool()
    def deploy(env: str = "prod") -> None:
        """Deploy."""
        calls.append(env)

    return calls


def parse_text(text):
    return parse_rulebook({"rules.md": text.encode()})


def list_violations(crib, caller=None):
    return crib.container.policy.list_violations(caller or Caller()).items


def test_rules_have_kinds_and_severities(run, write_policy):
    write_policy(RULES)
    description = run("get_policy")
    assert [(rule["id"], rule["kind"], rule["severity"], rule["text"]) for rule in description["rules"]] == [
        ("P-001", "principle", "medium", "Prefer small changes."),
        ("F-101", "forbidden", "critical", "Never drop a table."),
        ("R-201", "requirement", "critical", "Ask before a release."),
        ("S-301", "style", "low", "Write plain English."),
    ]
    assert (description["version"], "warnings" in description) == (description["hash"][:12], False)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff- [F-1] No drops. (severity: high)\r\n\t- deny: sql where query = *drop*\r\n",
        "* **[F-1]** No\n  drops.\n  * **Severity:** High\n  * **Deny:** `sql` where `query` = `*drop*`\n",
        "1. [F-1]: No drops. (high) (deny: sql where query=*drop*)",
        "### [F-1] No drops.\n\nseverity: high\n\ndeny: `sql where query = *drop*`\n\n## Other\n\nProse.",
        "- [ ] \\[f\u20131\\] \u2014 No\xa0drops.\n  deny: sql WHERE query = \u201c\\*drop\\*\u201d\n  severity: high",
        "### \x1b[1;31m[F-1]\x1b[0m No drops. (high)\n\ndeny: sql where query = *drop*\x1b[m\n",
        "| [F-1] | No drops. | severity: high | deny: sql where query = *drop* |",
        "<!--\n- [F-2] Off.\n-->\n[F-1] No\ndrops.\ndeny: sql where query = *drop*\nseverity: high\n\nProse.",
    ],
)
def test_hash_is_independent_of_markdown_formatting(text):
    plain = parse_text("- [F-1] No drops. (severity: high)\n  - deny: sql where query = *drop*\n")
    assert (parse_text(text).rules, parse_text(text).hash) == (plain.rules, plain.hash)


def test_hash_covers_each_rule_field_but_not_rule_order():
    edits = [("small", "big"), ("critical", "low"), ("prod", "live"), ("S-301", "S-302"), ("", "")]
    assert len({parse_text(RULES.replace(*edit)).hash for edit in edits}) == len(edits)
    assert (
        parse_rulebook({"b.md": b"[P-1] One.", "a.md": b"[S-1] Two."}).hash == parse_text("[P-1] One.\n[S-1] Two.").hash
    )


def test_old_versions_stay_readable(run, write_policy):
    write_policy("---\nversion: 1.10\n---\n- [P-1] Be brief.\n")
    first = run("get_policy")
    write_policy("---\nversion: 2\n---\n- [P-1] Be thorough.\n")
    assert [entry["version"] for entry in run("get_policy")["versions"]] == ["2", "1.10"]
    assert (
        run("get_policy", version="1.10")["rules"]
        == run("get_policy", version=first["hash"])["rules"]
        == first["rules"]
    )
    with assert_raises_code("not_found"):
        run("get_policy", version="3")


def test_startup_requires_the_expected_policy_hash(run, write_policy):
    write_policy(RULES)
    expected = run("get_policy")["hash"]
    with assert_raises_code("modified", expected):
        run("initialize_new_agent", agent_id="ada", policy_hash="0" * 64)
    assert run("list_agents") == []
    assert len(run("initialize_new_agent", agent_id="ada", policy_hash=expected)["policy"]["rules"]) == 4
    assert run("list_agents")[0]["policy_hash"] == expected
    assert "policy" not in run("initialize_new_agent", load_policies=False)


def test_starting_with_an_old_version_does_not_bypass_a_new_denial(run, write_policy, tool_calls):
    write_policy("---\nversion: 1\n---\n- [P-1] Be brief.\n")
    run("get_policy")
    write_policy(RULES)
    report = run("initialize_new_agent", agent_id="ada", policy_version="1")
    assert (report["policy"]["version"], report["steps"][1]["ok"]) == ("1", False)
    assert len(run("get_agent", agent_id="ada")["policy"]["rules"]) == 4
    with assert_raises_code("denied"):
        run("deploy")


@pytest.mark.parametrize(
    ("tool", "arguments", "rule"),
    [
        ("sql", {"query": "select 1;\nDROP \n TABLE users"}, "F-101"),
        ("sql", {"query": ["drop", "table", "users"]}, "F-101"),
        ("sql", {"query": {"text": "drop table users"}}, "F-101"),
        ("deploy", {"env": "prod"}, "R-201"),
        ("deploy", {}, "R-201"),
    ],
)
def test_denied_call_cites_the_rule_and_is_logged(crib, run, write_policy, tool_calls, tool, arguments, rule):
    write_policy(RULES)
    with assert_raises_code("denied", rf"\[{rule}\]"):
        run(tool, **arguments)
    assert tool_calls == []
    assert [(violation.rule_id, violation.tool) for violation in list_violations(crib)] == [(rule, tool)]
    assert "users" not in str(list_violations(crib))


def test_other_calls_run_and_policy_edits_apply_immediately(run, write_policy, tool_calls):
    run("sql", query="drop table a")
    file = write_policy(RULES)
    run("sql", query="select 1")
    run("deploy", env="preprod")
    write_policy("- [F-9] No SQL.\n  - deny: s?l\n", "more/db.md")
    with assert_raises_code("denied", "F-9"):
        run("sql", query="select 1")
    file.unlink()
    run("deploy")
    assert tool_calls == ["drop table a", "select 1", "preprod", "prod"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- [F-101] Again.\n", r"rules.md:6: F-101 is already the id at .ai/policy/more.md:1"),
        ("- [F-2] No.\n  - deni: deploy\n", "more.md:2: this looks like a denial"),
        ("- [F-2] No.\n  - deny deploy\n", "looks like a denial"),
        ("- [F-2] No.\n  - deny:\n    - deploy\n", "on one line"),
        ("- [F-2] No.\n  - deny: deploy if env = prod\n", "on one line"),
        ("- [F-2] No.\n  - deny: deploy where env == prod\n", "on one line"),
        ("- [X-2] No.\n  - deny: deploy\n", "belongs to no rule"),
        ("- [F-2] No. (severity: huge)\n", "huge is not a severity"),
        ("```\n- [F-2] No.\n", "never closed"),
        ("- [F-2] No.\n```\ndeny: deploy\n```\n", "no effect"),
        ("---\nversion: [1\n---\n", "YAML"),
        ("- [F-2] Não.\n".encode("cp1252"), "UTF-8"),
        ("- [F-2] No.\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_invalid_policy_blocks_calls_and_names_the_line(crib, run, write_policy, tool_calls, text, cause):
    write_policy(RULES)
    run("sql", query="select 1")
    invalid_file = write_policy(text, "more.md")
    for tool in ("sql", "get_policy", "initialize_new_agent"):
        with assert_raises_code("invalid", cause):
            run(tool, query="select 2")
    assert crib.container.check_policy_health()["problems"]
    assert "not valid" in run("get_violation_recovery_guide")
    invalid_file.unlink()
    run("sql", query="select 3")
    assert tool_calls == ["select 1", "select 3"]


@pytest.mark.parametrize("link", [".ai/policy", ".ai/policy/rules.md"])
def test_a_policy_is_not_read_from_outside_the_project(run, project, tmp_path, link):
    outside = write_file(tmp_path / "outside/rules.md", "- [P-1] Private words.\n")
    (project / link).parent.mkdir(exist_ok=True)
    (project / link).symlink_to(outside if link.endswith(".md") else outside.parent)
    with assert_raises_code("invalid", "policy is not valid"):
        run("get_policy")


def test_undefined_rule_ids_and_skipped_files_are_warnings(run, write_policy):
    write_policy("- [F-3] No.\n", "more.md.txt")
    write_policy("- [P-1] Be brief.\n- Never push [F-2].\n")
    undefined_id_warning, skipped_file_warning = run("get_policy")["warnings"]
    assert "rules.md:2: F-2 is not a rule" in undefined_id_warning and "more.md.txt is not read" in skipped_file_warning


def test_an_agent_logs_violations_and_sees_only_its_own(crib, run, bind, write_policy):
    write_policy(RULES)
    ada, bob = bind("ada"), bind("bob")
    assert ada("log_policy_violation", rule_id="[s-301]", context="Wrote jargon.")["severity"] == "low"
    with assert_raises_code("not_found"):
        bob("log_policy_violation", rule_id="S-999")
    assert [(violation.agent, violation.context) for violation in list_violations(crib)] == [("ada", "Wrote jargon.")]
    assert (len(list_violations(crib, ada.crib.aio.caller)), list_violations(crib, bob.crib.aio.caller)) == (1, [])


def test_item_actions_cannot_change_the_policy(crib, write_policy):
    file = write_policy(RULES)
    with assert_raises_code("not_found"):
        crib.execute("rules", {"content": ""}, action="update", item_type="knowledge")
    with assert_raises_code("invalid"):
        create_item(crib, "rules", "Anything goes.", "knowledge", category="../policy")
    assert file.read_text() == RULES


def test_agent_started_without_loading_rules_is_still_bound_to_a_version(run, write_policy):
    write_policy(RULES)
    with assert_raises_code("not_found", "no version 9"):
        run("initialize_new_agent", policy_version="9", load_policies=False)
    assert "policy" not in run("initialize_new_agent", load_policies=False)
    assert [agent["policy_hash"] for agent in run("list_agents")] == [run("get_policy")["hash"]]
