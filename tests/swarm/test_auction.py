import pytest

from tests.support import approve_pending, assert_raises_code, write_file
from tests.swarm.support import ClaimedTask, call_tool, iter_events, post_task

TOOLKITS = {
    "echo": ["web_search", "read_file", "list_files"],
    "forge": ["shell", "python", "read_file", "write_file", "list_files"],
    "helm": ["shell", "read_file", "write_file", "list_files"],
    "mace": ["shell", "web_search", "read_file", "list_files"],
    "quill": ["read_file", "write_file", "list_files"],
    "seer": ["python", "read_file", "list_files", "web_search"],
}
CHEF_PERSONA = (
    "description: Cooking.\ninstructions: You cook à la carte.\ntools: [read_file]\nexamples:\n  - Bake sourdough\n"
)


def test_six_personas_are_built_in(crib):
    assert {agent["persona_id"]: agent["tools"] for agent in call_tool(crib, "list_personas")["agents"]} == TOOLKITS


@pytest.mark.parametrize("uses_embeddings", [False, True])
def test_the_lowest_bid_wins(request, crib, uses_embeddings):
    if uses_embeddings:
        request.getfixturevalue("embeddings")
    code, research = post_task(crib, "Write a fibonacci function"), post_task(crib, "Search for Python tutorials")
    assert (code["assigned_to"], research["assigned_to"]) == ("forge", "echo")
    assert "write_file" in code["tools_suggested"] and research["tools_suggested"][0] == "web_search"
    assert [bid["bid"] for bid in code["bids"]] == sorted(bid["bid"] for bid in code["bids"])
    assert ("by meaning" in code["bids"][0]["reason"]) == uses_embeddings
    assert call_tool(crib, "show_task", task_id=code["id"])["bids"] == code["bids"]
    event_types = [event["type"] for event in iter_events(crib, code["id"])]
    assert event_types == ["task_posted", *["bid_submitted"] * 6, "task_assigned"]


def test_bids_are_deterministic(crib):
    first_reply = post_task(crib, "Deploy the service")
    call_tool(crib, "cancel_task", task_id=first_reply["id"])
    assert post_task(crib, "Deploy the service")["bids"] == first_reply["bids"]


def test_load_and_failures_only_break_ties_in_fit(crib, project):
    for name in ("chef", "cook"):
        write_file(project / f".ai/agents/{name}.yaml", CHEF_PERSONA)
    approve_pending(crib)
    ClaimedTask(crib, "chef").complete(success=False)
    assert [post_task(crib, "Bake sourdough")["assigned_to"] for _ in range(2)] == ["cook", "chef"]
    assert {post_task(crib, "Write a fibonacci function")["assigned_to"] for _ in range(12)} == {"forge"}


def test_a_task_can_be_assigned_directly(crib):
    reply = post_task(crib, "Write a fibonacci function", assign_to="quill-001")
    assert (reply["assigned_to"], reply["bids"]) == ("quill", [])
    with assert_raises_code("not_found", "no persona named 'nobody'"):
        post_task(crib, assign_to="nobody")


@pytest.mark.parametrize("text", [" ", "x" * 20_001])
def test_blank_or_oversized_text_is_rejected(crib, text):
    with assert_raises_code("invalid"):
        post_task(crib, text)
    assert call_tool(crib, "list_tasks")["items"] == []


def test_a_custom_persona_bids_only_in_its_approved_version(crib, cli, project):
    file = write_file(project / ".ai/agents/chef.yaml", CHEF_PERSONA)
    assert "call the tools read_file" in cli("approve", "chef", "--yes").stderr
    assert post_task(crib, "Bake sourdough")["assigned_to"] == "chef"
    write_file(file, CHEF_PERSONA.replace("[read_file]", "['*']"))
    assert "chef" not in [bid["persona_id"] for bid in post_task(crib, "Bake sourdough")["bids"]]
    assert call_tool(crib, "list_personas")["agents"][-1]["state"] == "awaiting_approval"
    with assert_raises_code("approval_required"):
        post_task(crib, assign_to="chef")
    with assert_raises_code("approval_required"):
        call_tool(crib, "claim_task", persona="chef")


def test_a_project_persona_shadows_a_builtin_only_after_approval(crib, project):
    write_file(project / ".ai/agents/forge.yaml", CHEF_PERSONA)
    assert "programmer" in ClaimedTask(crib, "forge").briefing["instructions"]
    approve_pending(crib, "forge")
    assert ClaimedTask(crib, "forge").briefing["instructions"] == "You cook à la carte."


@pytest.mark.parametrize(
    "file_content",
    [
        "\ufeff" + CHEF_PERSONA,
        CHEF_PERSONA.replace("\n", "\r\n"),
        CHEF_PERSONA.replace("  -", "\t-"),
        CHEF_PERSONA.replace("[read_file]", "read_file"),
    ],
)
def test_persona_files_tolerate_bom_crlf_tabs_and_a_scalar_tool(crib, home, file_content):
    write_file(home / "agents/chef.yml", file_content)
    approve_pending(crib, "chef")
    assert post_task(crib, "Bake sourdough")["assigned_to"] == "chef"
    assert ClaimedTask(crib, "chef").briefing["instructions"] == "You cook à la carte."


def test_persona_suffix_ignores_case_and_duplicate_names_are_invalid(crib, home):
    write_file(home / "agents/chef.YAML", CHEF_PERSONA)
    approve_pending(crib, "chef")
    assert post_task(crib, "Bake sourdough")["assigned_to"] == "chef"
    write_file(home / "agents/chef.yml", CHEF_PERSONA)
    with assert_raises_code("invalid", "has the same name as chef.YAML"):
        post_task(crib, assign_to="chef")


def test_invalid_persona_files_are_reported_and_do_not_block_the_auction(crib, project, tmp_path):
    write_file(project / ".ai/agents/typo.yaml", CHEF_PERSONA.replace("tools", "tool"))
    write_file(project / ".ai/agents/old.yaml", CHEF_PERSONA.encode("latin-1"))
    (project / ".ai/agents/link.yaml").symlink_to(write_file(tmp_path / "outside.yaml", CHEF_PERSONA))
    link, old, typo = call_tool(crib, "list_personas")["problems"]
    assert "outside the project" in link and "old.yaml:2: this is not UTF-8" in old and '"tools" is a required' in typo
    assert post_task(crib, "Write a function")["assigned_to"] == "forge"


def test_a_persona_without_examples_wins_only_matching_tasks(crib, project, embeddings):
    persona_text = "description: Cooking. Recipes, menus and kitchen technique.\ninstructions: Cook.\ntools: []\n"
    write_file(project / ".ai/agents/chef.yaml", persona_text)
    approve_pending(crib)
    texts = ("Make a recipe for lemon tart", "Write a fibonacci function", "Draft a letter to the bank")
    assert [post_task(crib, text)["assigned_to"] for text in texts] == ["chef", "forge", "quill"]


@pytest.mark.parametrize("text", ["?!", "写一个函数", "x" * 20_000], ids=["no word", "unspaced", "long"])
def test_a_task_that_matches_no_persona_is_still_assigned(crib, text):
    assert post_task(crib, text)["assigned_to"] in TOOLKITS


@pytest.mark.parametrize("edit, code", [("# a comment", "approval_required"), ("tool: typo", "invalid")])
def test_editing_a_persona_does_not_reactivate_the_one_that_it_shadows(crib, home, edit, code):
    file = write_file(home / "agents/helm.yaml", CHEF_PERSONA)
    approve_pending(crib, "helm")
    task = post_task(crib, assign_to="helm")
    write_file(file, CHEF_PERSONA + edit)
    with assert_raises_code(code):
        call_tool(crib, "claim_task", task_id=task["id"])
    assert "helm" not in [bid["persona_id"] for bid in post_task(crib, "Deploy the service")["bids"]]
    file.unlink()
    assert post_task(crib, "Deploy the service")["assigned_to"] == "helm"
