"""`false` reaches a program whose option defaults to true, or the call is refused."""

import pytest

from tests.support import assert_raises_code, create_item, require_program, write_file

DEFAULT_TRUE = [{"name": "delete", "type": "boolean", "default": True}]
ARGPARSE = """#!/usr/bin/env python3
import argparse, json
parser = argparse.ArgumentParser()
parser.add_argument("paths", nargs="*")
{}
print(json.dumps(parser.parse_args().delete))
"""
NEGATABLE = 'parser.add_argument("--delete", action=argparse.BooleanOptionalAction, default=True)'
CLICK = """#!/usr/bin/env python3
import click, json
@click.command()
@click.option({})
def main(delete):
    print(json.dumps(delete))
main()
"""


@pytest.mark.parametrize("parameters", [[], DEFAULT_TRUE], ids=["undeclared", "manifest"])
@pytest.mark.parametrize(
    "declaration",
    [
        NEGATABLE,
        'parser.add_argument("--delete", action=argparse.BooleanOptionalAction)',
        'parser.add_argument("--no-delete", dest="delete", action="store_false")',
        'parser.add_argument("-k", "--keep", dest="delete", action="store_const", const=False, default=True)',
        'parser.add_argument("--delete", action="store_true")\n'
        'parser.add_argument("--keep", dest="delete", action="store_false")\n'
        "parser.set_defaults(delete=True)",
        'parser.add_argument("--delete", type=lambda text: text == "true", default=True)',
        'parser.add_argument("--delete", type=bool, default=True)',
        'parser.add_argument("--delete", action="store_true")',
    ],
)
def test_argparse_receives_both_values(create_tool, declaration, parameters):
    call = create_tool(ARGPARSE.format(declaration), parameters=parameters)
    assert [call(delete=False), call(delete=True)] == [{"result": False}, {"result": True}]


@pytest.mark.parametrize(
    "declaration",
    [
        'parser.add_argument("--delete", action="store_true", default=True)',
        'parser.add_argument("--delete", action="store_true", default=len("computed") > 0)',
        'parser.add_argument("--delete", action="store_true")\nparser.set_defaults(delete=True)',
        'parser.add_argument("--delete", default=True)',
    ],
)
def test_false_is_rejected_if_argparse_has_no_negation(create_tool, declaration):
    call = create_tool(ARGPARSE.format(declaration))
    with assert_raises_code("invalid", "delete=false") as caught:
        call(delete=False)
    assert "--no-delete" in caught.value.hint


def test_a_separate_negated_option_is_used(create_tool):
    source = ARGPARSE.format('parser.add_argument("--no-delete", action="store_true")')
    call = create_tool(source.replace("parser.parse_args().delete", "not parser.parse_args().no_delete"))
    assert [call(delete=False), call(delete=True)] == [{"result": False}, {"result": True}]


@pytest.mark.parametrize(
    "declaration",
    [
        '"--delete/--no-delete", default=True',
        '"-d/-k", "--delete/--keep", default=True',
        '"--keep", "delete", flag_value=False, default=True',
        '"--delete", type=bool, default=True',
    ],
)
def test_click_receives_false(create_tool, declaration):
    call = create_tool(CLICK.format(declaration), dependencies=["click"])
    assert [call(delete=False), call(delete=True)] == [{"result": False}, {"result": True}]


def test_false_is_rejected_if_click_has_no_negation(create_tool):
    call = create_tool(CLICK.format('"--delete", is_flag=True, default=True'), dependencies=["click"])
    with assert_raises_code("invalid", "delete=false"):
        call(delete=False)


@pytest.mark.parametrize(
    "parameter",
    [
        "delete: bool = True",
        'delete: bool = typer.Option(True, "--delete/--keep")',
        'delete: Annotated[bool, typer.Option("--delete/--keep")] = True',
    ],
)
def test_typer_receives_false(create_tool, parameter):
    imports = "#!/usr/bin/env python3\nimport json, typer\nfrom typing import Annotated\n"
    call = create_tool(
        f"{imports}def main({parameter}): print(json.dumps(delete))\ntyper.run(main)", dependencies=["typer"]
    )
    assert call(delete=False) == {"result": False}


def test_an_unguarded_typer_app_receives_false(create_tool):
    source = "import typer\napp = typer.Typer()\n@app.command()\ndef main(delete: bool = True): print(delete)\napp()"
    assert create_tool(source, dependencies=["typer"])(delete=False) == {"result": "False"}


def test_a_launcher_that_would_run_main_with_its_defaults_is_rejected(create_tool):
    with assert_raises_code("invalid", "second time"):
        create_tool("import fire\ndef main(delete: bool = True): print(delete)\nfire.Fire(main)")


def test_the_command_line_negates_an_undeclared_parameter(create_tool, cli):
    create_tool(ARGPARSE.format(NEGATABLE))
    assert cli("run", "tool", "delete=false").stdout == "false\n"


def test_the_parser_may_be_in_an_imported_module(crib):
    files = {"main.py": "#!/usr/bin/env python3\nimport options", "options.py": ARGPARSE.format(NEGATABLE)}
    create_item(crib, "clean", files=files, manifest={"description": "Clean."})
    assert crib.execute("clean", {"delete": False}) == {"result": False}


def test_a_skill_script_ignores_the_options_of_its_siblings(crib, project):
    directory = project / ".ai/directives/kit"
    write_file(directory / "SKILL.md", "---\nname: kit\ndescription: A kit.\n---\nUse it.\n")
    write_file(directory / "scripts/purge.py", ARGPARSE.format(NEGATABLE))
    write_file(directory / "scripts/echo.py", "import json, sys\nprint(json.dumps(sys.argv[1:]))")
    create_item(crib, "kit", item_type="directive")
    assert crib.execute("kit.purge", {"delete": False}) == {"result": False}
    assert crib.execute("kit.echo", {"delete": False}) == {"result": []}


def test_a_shell_script_receives_its_negation_or_variable(create_tool):
    source = '#!/bin/bash\nd=true\nfor a; do case "$a" in --no-delete) d=false;; esac; done\necho $d'
    assert create_tool(source, parameters=DEFAULT_TRUE)(delete=False) == {"result": False}
    call = create_tool('#!/bin/bash\necho "[$ARG_DELETE, $#]"', "variable", parameters=DEFAULT_TRUE)
    assert call(delete=False) == {"result": [False, 0]}


def test_a_manifest_default_without_a_negation_is_rejected_before_the_run(create_tool, project):
    data_file = write_file(project / "data/file", "kept")
    call = create_tool("#!/bin/bash\nrm data/file", parameters=DEFAULT_TRUE, permissions={"write": ["data"]})
    with assert_raises_code("invalid", "delete=false"):
        call(delete=False)
    assert data_file.exists()


def test_node_receives_false_only_if_it_allows_negation(create_tool):
    require_program("node")
    source = """#!/usr/bin/env node
const options = {delete: {type: "boolean", default: true}}
console.log(require("node:util").parseArgs({options, allowNegative: true}).values.delete)"""
    assert create_tool(source)(delete=False) == {"result": False}
    with assert_raises_code("invalid", "delete=false"):
        create_tool(source.replace(", allowNegative: true", ""), "strict")(delete=False)
