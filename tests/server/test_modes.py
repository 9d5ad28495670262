"""What each mode lists, advertises and refuses, and binding to an agent."""

import pytest
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND, PromptReference

from tests.server.clients import list_tool_names
from tests.support import ADD, call_execute, create_item, write_file
from toolcrib.mcp.lists import PAGE_SIZE

OPERATION_NAMES = ["search", "load", "execute", "help"]
GUIDES = {
    "agent_memory_usage_patterns": "get_memory_usage_guide",
    "context_preservation_strategy": "get_context_preservation_guide",
    "memory_query_optimization": "get_query_optimization_guide",
    "markdown_optimization_rules": "get_markdown_processing_guide",
    "memory_type_selection_criteria": "get_memory_type_selection_guide",
    "duplicate_detection_strategy": "get_duplicate_detection_guide",
    "directory_processing_best_practices": "get_directory_processing_guide",
    "memory_type_suggestion_guidelines": "get_type_suggestion_guide",
    "final_checklist": "get_completion_checklist",
    "policy_compliance_guide": "get_policy_compliance_guide",
    "policy_violation_recovery": "get_violation_recovery_guide",
}
INITIALIZATION_TOOLS = ["initialize_new_agent", "initialize_development_agent", "initialize_testing_agent"]


async def is_method_served(request):
    try:
        await request
    except MCPError as error:
        return error.code != METHOD_NOT_FOUND
    return True


@pytest.mark.parametrize(
    ("flag", "prompts", "resources"),
    [("--full", True, True), ("--tools-only", False, True), ("--prompts-only", True, False)],
)
async def test_each_mode_serves_exactly_the_capabilities_that_it_advertises(
    connect, crib, mode, flag, prompts, resources
):
    create_item(crib, "add", ADD)
    async with connect(flag, mode=mode) as client:
        capabilities = client.server_capabilities
        assert [capabilities.prompts is not None, capabilities.resources is not None] == [prompts, resources]
        assert mode == "legacy" or bool(capabilities.extensions) == resources
        assert (
            await is_method_served(client.list_prompts())
            == await is_method_served(client.get_prompt("final_checklist"))
            == prompts
        )
        for request in (client.list_resources, client.list_resource_templates, lambda: client.read_resource("a://b")):
            assert await is_method_served(request()) == resources
        names = await list_tool_names(client)
        assert names[:4] == OPERATION_NAMES
        assert set(names[4:]) == (
            set() if prompts else {*GUIDES.values(), *INITIALIZATION_TOOLS, "remember", "recall", "forget"}
        )
        assert (await client.call_tool("get_completion_checklist")).is_error == prompts
        assert await call_execute(client, "add", {"a": 1}) == {"result": 2}
        if not prompts:
            with pytest.raises(MCPError, match="tools-only"):
                await client.complete(PromptReference(name="final_checklist"), {"name": "section", "value": ""})


async def test_the_prompt_and_the_tool_of_each_guide_return_the_same_text(connect):
    async with connect("--prompts-only") as prompts, connect("--tools-only") as tools:
        for prompt, tool in GUIDES.items():
            text = (await prompts.get_prompt(prompt)).messages[0].content.text
            assert len(text) > 100
            assert (await tools.call_tool(tool)).content[0].text == text


async def test_a_mode_flag_overrides_the_environment_variables(connect):
    async with connect(env={"TOOLS_ONLY": "1", "PROMPTS_ONLY": ""}) as client:
        assert client.server_capabilities.prompts is None
    async with connect("--full", env={"TOOLS_ONLY": "1", "PROMPTS_ONLY": "1"}) as client:
        assert client.server_capabilities.prompts and client.server_capabilities.resources


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["--tools-only", "--full"], {}, "--full and --tools-only exclude"),
        ([], {"TOOLS_ONLY": "1", "PROMPTS_ONLY": "true"}, "TOOLS_ONLY and PROMPTS_ONLY exclude"),
        ([], {"TOOLS_ONLY": "maybe"}, "TOOLS_ONLY is 'maybe'"),
        (["--agent", "nobody"], {}, "no agent named nobody"),
        (["--port", "0"], {}, "add `--http`"),
    ],
)
def test_invalid_or_conflicting_options_are_rejected(cli, flags, env, cause):
    process = cli("serve", *flags, check=False, **env)
    assert (process.returncode, process.stdout) == (1, "")
    assert cause in process.stderr


async def test_a_scope_change_applies_to_a_bound_connection_immediately(connect, crib, agents, mode):
    for name in ("read_add", "write_add"):
        create_item(crib, name, ADD, category=name)
    agents.register_agent("reader", tools=["*_add", "recall"])
    async with connect("--agent", "reader", "--tools-only", "--expose", "*", mode=mode) as client:
        assert (await list_tool_names(client))[4:] == ["read_add", "recall", "write_add"]
        agents.register_agent("reader", tools=["read_*"])
        assert (await call_execute(client, "write_add", {"a": 1}))["code"] == "denied"
        assert (await client.call_tool("write_add", {"a": 1})).structured_content["code"] == "denied"
        assert (await client.call_tool("read_add", {"a": 1})).structured_content == {"result": 2}
        assert (await list_tool_names(client))[4:] == ["read_add"]
        agents.remove_agent("reader")
        assert (await call_execute(client, "read_add", {"a": 1}))["code"] == "not_found"


async def test_instructions_for_a_bound_agent_omit_the_note_count(connect, crib, agents):
    create_item(crib, "plan", "---\ntitle: Plan\nlayer: global\n---\nSecret.", "knowledge")
    agents.register_agent("narrow")
    async with connect() as owner, connect("--agent", "narrow") as bound:
        assert ("and 1 notes." in owner.instructions, "skills and notes." in bound.instructions) == (True, True)


async def test_a_subscription_is_acknowledged_only_for_what_can_change(connect):
    subscriptions = dict.fromkeys(("tools_list_changed", "prompts_list_changed", "resources_list_changed"), True)
    async with (
        connect("--prompts-only") as client,
        client.listen(**subscriptions, resource_subscriptions=["a://b"]) as events,
    ):
        assert events.honored.model_dump(exclude_none=True) == {"prompts_list_changed": True}


async def test_a_long_list_is_paginated(connect, project):
    names = {f"step{number}" for number in range(PAGE_SIZE + 10)}
    for name in names:
        write_file(project / f".ai/directives/{name}.md", "---\ndescription: A step.\n---\nDo it.\n")
    async with connect() as client:
        first = await client.list_prompts()
        second = await client.list_prompts(cursor=first.next_cursor)
        with pytest.raises(MCPError, match="cursor"):
            await client.list_prompts(cursor="-1")
    listed = [prompt.name for prompt in first.prompts + second.prompts]
    assert second.next_cursor is None
    assert len(listed) == len(set(listed))
    assert names <= set(listed)
