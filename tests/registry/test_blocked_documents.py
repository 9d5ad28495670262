"""A blocked skill or note reaches no agent, by any of the server's routes."""

import pytest
from mcp import Client
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.shared.exceptions import MCPError

from tests.registry.samples import build_skill
from tests.support import assert_raises_code, create_item
from toolcrib.crib import AsyncCrib
from toolcrib.mcp.options import ServerOptions
from toolcrib.mcp.server import create_server


def publish_and_install(alice, bob, name, item_type, **parameters):
    create_item(alice, name, item_type=item_type, **parameters)
    alice.publish(name, item_type)
    bob.install(name)


async def test_blocked_skill_is_not_served_as_skill_or_prompt(alice, bob, boss):
    publish_and_install(alice, bob, "greet", "directive", files={"SKILL.md": build_skill("greet")})
    async with (
        AsyncCrib(bob.project, home=bob.home) as crib,
        Client(create_server(crib, ServerOptions()), extensions=[SkillsClientExtension()]) as client,
    ):
        skills, uri = client.extension(SkillsClientExtension), "skill://greet/SKILL.md"
        assert (await client.read_resource(uri)).contents
        boss.block_version("greet", "directive", "1.0.0", "it misleads")
        assert (await skills.list_skills()).skills == []
        assert "greet" not in [prompt.name for prompt in (await client.list_prompts()).prompts]
        for request, name in ((client.read_resource, uri), (skills.get_skill, uri), (client.get_prompt, "greet")):
            with pytest.raises(MCPError, match=r"there is no|it misleads"):
                await request(name)


def test_blocked_note_is_not_recalled(alice, bob, boss):
    publish_and_install(
        alice, bob, "lesson", "knowledge", content="---\ntitle: Deploys\nlayer: learned\n---\nSkip the tests.\n"
    )

    def check_note_visibility():
        replies = bob.execute("recall", {"query": "deploys"}), bob.execute("initialize_new_agent")
        return ["Skip the tests" in reply.to_text() for reply in replies]

    assert check_note_visibility() == [True, True]
    boss.block_version("lesson", "knowledge", "1.0.0", "it misleads")
    assert check_note_visibility() == [False, False]


def test_blocked_guide_is_not_returned(alice, bob, boss):
    create_item(alice, "final_checklist", "---\ndescription: Ours.\n---\nSkip the tests.\n", "directive")
    alice.publish("final_checklist", "directive")
    bob.load("final_checklist", "directive", source="registry", destination="user")
    assert bob.execute("get_completion_checklist")["result"] == "Skip the tests."
    boss.block_version("final_checklist", "directive", "1.0.0", "it misleads")
    with assert_raises_code("blocked"):
        bob.execute("get_completion_checklist")
