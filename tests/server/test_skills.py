"""Directives through the SDK's skills extension, whose client verifies every digest."""

import pytest
from mcp.extensions.skills.client import SkillsClientExtension
from mcp.shared.exceptions import MCPError

from tests.support import create_item, write_file

SKILL = (
    "---\nname: pdf-forms\ndescription: Fill in PDF forms.\nlicense: MIT\n---\nSee [the fields](docs/fields é.md).\n"
)


async def test_skills_and_single_file_directives_are_served_from_the_current_files(connect, crib, project):
    skill_directory = project / ".claude/skills/pdf-forms"
    write_file(skill_directory / "SKILL.md", SKILL)
    write_file(skill_directory / "docs/fields é.md", "The fields.")
    write_file(skill_directory / "blank.pdf", b"%PDF\0\xff")
    write_file(
        project / ".ai/directives/loose/SKILL.md",
        "\ufeff---\r\nname: other\r\ndescription: Use: often\r\n---\r\nLax.\r\n",
    )
    write_file(project / ".ai/directives/broken.md", "---\ntags: {a: [\n---\n")
    create_item(crib, "Release_Notes", "---\ndescription: Write release notes.\n---\nList the changes.\n", "directive")
    async with connect(extensions=[SkillsClientExtension()]) as client:
        extension = client.extension(SkillsClientExtension)
        skills = {skill.name: skill for skill in (await extension.list_skills()).skills}
        assert list(skills) == ["loose", "pdf-forms", "release-notes"]
        forms = skills["pdf-forms"]
        assert (await extension.read_file(forms, "SKILL.md")).text == SKILL
        assert (await extension.read_file(forms, "docs/fields é.md")).text == "The fields."
        assert (await extension.read_file(forms, "blank.pdf")).content == b"%PDF\0\xff"
        assert "Lax." in (await extension.read_file(skills["loose"], "SKILL.md")).text
        assert (await extension.read_file(skills["release-notes"], "SKILL.md")).text.endswith("List the changes.\n")
        entries = (await extension.read_directory("skill://pdf-forms")).resources
        assert sorted(entry.name for entry in entries) == ["blank.pdf", "docs", "pdf-forms"]
        write_file(skill_directory / "SKILL.md", SKILL.replace("Fill in", "Complete"))
        assert (await extension.get_skill(forms.uri)).skill.description == "Complete PDF forms."
        for uri in ("skill://overview/SKILL.md", "skill://pdf-forms/../loose/SKILL.md", "skill://broken/SKILL.md"):
            with pytest.raises(MCPError, match="there is no"):
                await client.read_resource(uri)
