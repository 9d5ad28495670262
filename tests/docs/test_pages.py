"""Runs the manual. A block with a `title` is a file, a `console` block a session, and a `python` block a program.

In a session's output, `...` stands for any text. A page's blocks share one project, and `sh` blocks are not run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from docs import generate
from tests.support import require_program, write_file

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
END_MARKER = "=== end of command ==="


def list_fenced_blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def run_session(text, project):
    steps = re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text)
    script = "".join(f"{command}\necho '{END_MARKER}'\n" for command, _ in steps)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    process = subprocess.run(
        ["bash", "-c", f"exec 2>&1\n{script}"], cwd=project, env=env, input="", capture_output=True, text=True
    )
    for (command, expected), output in zip(steps, process.stdout.split(END_MARKER), strict=False):
        pattern = ".*".join(r"\s*".join(map(re.escape, part.split())) for part in expected.split("..."))
        is_expected = re.fullmatch(pattern, output.strip(), re.DOTALL) if expected else "error:" not in output.lower()
        assert is_expected, f"$ {command}\n{output}"
    assert process.stdout.count(END_MARKER) == len(steps)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if {"console", "python"} & {info for info, _ in list_fenced_blocks(page)}],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_manual_examples_print_the_documented_output(page, project):
    if "ssh-keygen -Y" in page.read_text():
        require_program("ssh-keygen")
    for info, text in list_fenced_blocks(page):
        if title := re.search(r'title="(.+)"', info):
            write_file(project / os.path.expanduser(title[1]), text)
        elif info == "console":
            run_session(text, project)
        elif info == "python":
            process = subprocess.run([sys.executable, "-c", text], cwd=project, capture_output=True, text=True)
            assert process.returncode == 0, process.stderr


def test_every_relative_link_has_a_target():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text())]
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize("name", ["commands.md", "tools.md", "manifest.md", "manifest.schema.json"])
def test_generated_reference_matches_the_code(name):
    assert (generate.OUTPUT_DIRECTORY / name).read_text() == generate.render_pages()[name], "run docs/generate.py"


@pytest.mark.parametrize("topic", ["overview", "writing-tools"])
def test_example_tools_in_help_topics_can_be_created(crib, topic):
    scripts = [token.content for token in MarkdownIt().parse(crib.help(topic)["content"]) if token.type == "fence"]
    created = [crib.execute(f"t{index}", {"content": text}, action="create") for index, text in enumerate(scripts)]
    assert {reply["status"] for reply in created} == {"created"}
