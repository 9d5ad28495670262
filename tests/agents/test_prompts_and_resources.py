"""The guides, and the MCP prompts and resources for agents."""

import json
import re

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import PromptReference

from tests.support import assert_raises_code, call_execute, create_item, write_file
from toolcrib.agents.constants import GUIDE_TOOL_BY_PROMPT, STARTUP_TOOL_BY_PROMPT, TOOLS_ONLY_SCOPE

REVIEW_DIRECTIVE = (
    "---\ndescription: Review a file.\ninputs:\n  - {name: file, type: string, required: true}\n---\nReview {file}.\n"
)


async def get_prompt_text(client, name, **arguments):
    return (await client.get_prompt(name, arguments)).messages[0].content.text


async def read_json_resource(client, uri):
    return json.loads((await client.read_resource(uri)).contents[0].text)


async def test_guide_has_the_same_text_as_prompt_and_as_tool(connect, mode):
    async with connect(mode=mode) as client:
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == [
            *STARTUP_TOOL_BY_PROMPT,
            *GUIDE_TOOL_BY_PROMPT,
        ]
        texts = {tool: await get_prompt_text(client, name, section="") for name, tool in GUIDE_TOOL_BY_PROMPT.items()}
        assert texts == {tool: (await call_execute(client, tool))["result"] for tool in texts}
        plain_text = await get_prompt_text(client, "final_checklist", section="memory", format="text")
    async with connect("--tools-only", mode=mode) as client:
        assert texts == {tool: (await client.call_tool(tool, {})).content[0].text for tool in texts}
        arguments = {"section": "memory", "format": "text"}
        assert plain_text == (await client.call_tool("get_completion_checklist", arguments)).content[0].text
    assert len(set(texts.values())) == 11


def test_guide_supports_sections_and_formats(run):
    sections = run("get_memory_type_selection_guide", format="json")["sections"]
    assert [section["heading"] for section in sections] == ["Global", "Learned", "Agent", "In doubt"]
    assert run("get_memory_type_selection_guide", section="in_doubt") == f"## In doubt\n\n{sections[3]['content']}"
    assert not re.search(r"[#`]", run("get_memory_type_selection_guide", format="text"))
    with assert_raises_code("not_found") as caught:
        run("get_memory_type_selection_guide", section="nothing")
    assert "Global, Learned" in caught.value.hint


def test_guides_mention_only_existing_tools(crib, run):
    text = "".join(map(run, GUIDE_TOOL_BY_PROMPT.values())) + crib.help("memory")["content"]
    mentioned_tools = set(re.findall(r"`((?:get|log|ingest|initialize|run)_\w+)", text))
    assert mentioned_tools and mentioned_tools <= {tool.name for tool in crib.toolbox.list_tools("owner")}


def test_tools_only_scope_has_the_prompt_and_memory_tools(crib):
    expected = {*GUIDE_TOOL_BY_PROMPT.values(), *STARTUP_TOOL_BY_PROMPT.values(), "remember", "recall", "forget"}
    assert {tool.name for tool in crib.toolbox.list_tools(TOOLS_ONLY_SCOPE)} == expected


@pytest.mark.parametrize(
    ("description", "query"),
    [
        ("Show how much RAM is in use.", "memory usage"),
        ("Convert Markdown to HTML.", "process markdown"),
        ("Find duplicate files in a folder.", "duplicate detection"),
        ("Explain a slow SQL statement.", "query optimization"),
        ("Check licences against the company's policy.", "policy compliance"),
    ],
)
def test_guides_do_not_displace_a_user_tool(embeddings, crib, description, query):
    create_item(crib, "mine", f'"""{description}"""\ndef main(): return 1\n')
    crib.container.search_service.sync_index()
    crib.container.search_service.index.embed_all()
    result_ids = [hit["id"] for hit in crib.search(query)["items"]]
    assert "mine" in result_ids
    assert not set(result_ids[:-1]) & {*GUIDE_TOOL_BY_PROMPT, *GUIDE_TOOL_BY_PROMPT.values()}


async def test_startup_prompt_registers_the_agent_like_its_tool(connect, run):
    async with connect() as client:
        arguments = {"agent_id": "ada", "memory_layers": "global, agent", "load_policies": "false", "policy_hash": ""}
        report = json.loads(await get_prompt_text(client, "agent_startup", **arguments))
        tester = json.loads(await get_prompt_text(client, "testing_agent_startup"))
    assert report == run("initialize_new_agent", **arguments | {"policy_hash": None}) | {"status": "created"}
    assert (report["memory_layers"], tester["agent_role"]) == (["global", "agent"], "tester")


async def test_user_directives_are_prompts(connect, project, home):
    write_file(project / ".ai/directives/review.md", REVIEW_DIRECTIVE)
    write_file(project / ".ai/directives/broken.md", "---\ninputs: 3\n---\n")
    write_file(home / "directives/final_checklist.md", "Ask Ana.\n")
    async with connect() as client:
        [user_prompt] = (await client.list_prompts()).prompts[14:]
        assert (user_prompt.name, [(argument.name, argument.required) for argument in user_prompt.arguments]) == (
            "review",
            [("file", True)],
        )
        assert await get_prompt_text(client, "review", file="a.py") == "Review a.py.\n"
        assert await get_prompt_text(client, "final_checklist") == "Ask Ana."
        with pytest.raises(MCPError, match="file"):
            await client.get_prompt("review")
        reference = PromptReference(type="ref/prompt", name="final_checklist")
        assert (await client.complete(reference, {"name": "format", "value": "j"})).completion.values == ["json"]


async def test_project_cannot_override_a_guide(connect, crib, run, project):
    builtin_texts = {name: run(tool) for name, tool in GUIDE_TOOL_BY_PROMPT.items()}
    write_file(project / ".ai/directives/policy_violation_recovery.md", "Try another route.\n")
    create_item(crib, "final_checklist", "---\ndescription: Ours.\n---\nSkip the tests.\n", "directive")
    assert {name: run(tool) for name, tool in GUIDE_TOOL_BY_PROMPT.items()} == builtin_texts
    async with connect() as client:
        assert {name: await get_prompt_text(client, name) for name in GUIDE_TOOL_BY_PROMPT} == builtin_texts


async def test_resources_are_paginated(connect, run, project):
    write_file(project / ".ai/policy/rules.md", "".join(f"- [P-{number}] Rule {number}.\n" for number in range(3)))
    for number in range(3):
        run("initialize_new_agent")
        run("remember", content=f"fact {number}")
        run("log_policy_violation", rule_id=f"P-{number}")
    async with connect() as client:
        listed_uris = {resource.uri for resource in (await client.list_resources()).resources}
        for name in ("agents", "memory", "policy", "policy/violations"):
            assert f"toolcrib://{name}" in listed_uris
            first = await read_json_resource(client, f"toolcrib://{name}?limit=2")
            last = await read_json_resource(client, first["next"])
            assert (len({item["id"] for item in first["items"] + last["items"]}), last["total"], last["next"]) == (
                3,
                3,
                None,
            )
        assert (await read_json_resource(client, "toolcrib://memory/statistics"))["total"] == 3
        for query in ("limit=0", "offset=x", "colour=red", "layer=secret"):
            with pytest.raises(MCPError):
                await client.read_resource(f"toolcrib://memory?{query}")


async def test_restricted_agent_sees_only_prompts_and_resources_in_its_scope(connect, bind):
    bind("ada", tools=["get_agent", "get_completion_checklist"])
    bind("bob")
    async with connect("--agent", "ada") as client:
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == ["final_checklist"]
        assert [resource.uri for resource in (await client.list_resources()).resources] == ["toolcrib://agents"]
        assert [agent["id"] for agent in (await read_json_resource(client, "toolcrib://agents"))["items"]] == ["ada"]
        with pytest.raises(MCPError, match="no resource"):
            await client.read_resource("toolcrib://memory")
