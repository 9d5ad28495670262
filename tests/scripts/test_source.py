"""What is parsed from a script's source: its calling convention, its schema and its header block."""

import pytest

from tests.support import assert_raises_code
from toolcrib.items.parsing.python_source import parse_python_source
from toolcrib.items.parsing.script_header import extract_opening_comment, read_script_header

GUARD = "\nif __name__ == '__main__':\n    "


@pytest.mark.parametrize(
    ("text", "is_called"),
    [
        ("def main(): return {'a': 1}" + GUARD + "main()", True),
        ("def main() -> str: return text" + GUARD + "print(main())", True),
        ("def main(): print(1); return 0" + GUARD + "exit(main())", False),
        ("def main(): return [sys.argv[1]]" + GUARD + "print(main())", False),
        ("def main(args): pass" + GUARD + "main(parser.parse_args())", False),
        ("def main(args: list[str]): pass" + GUARD + "main(['a'])", True),
        ("def main(name): pass" + GUARD + "main(sys.argv[1])", True),
        ("def main(name): pass\nmain(sys.argv[1])", False),
        ("def main(): pass\ntry:\n    status = main()\nfinally: pass", False),
        ("def main(): pass\ndef again(): main()", True),
        ("@click.group()\ndef main(verbose): pass" + GUARD + "main()", False),
        ("def main(loud: bool = typer.Option(False)): pass" + GUARD + "typer.run(main)", False),
    ],
)
def test_self_starting_script_is_classified_as_program_or_function(text, is_called):
    assert (parse_python_source(text, "a.py").schema is not None) == is_called


def test_call_that_would_run_main_twice_is_rejected(create_tool):
    with assert_raises_code("invalid", r"\.py:3: this call would run `main` a second time"):
        create_tool("def main(n: int = 1): pass\nprint(main(3))")


def test_space_after_docstring_heading_keeps_descriptions():
    schema = parse_python_source('"""Do.\n\nArgs: \n    n: How many. \n"""\ndef main(n): pass', "a.py").schema
    assert schema["properties"] == {"n": {"description": "How many."}}


def test_nested_type_aliases_produce_bounded_schema():
    aliases = "".join(f"T{n + 1} = dict[str, T{n}] | list[T{n}]\n" for n in range(40))
    assert len(str(parse_python_source(f"T0 = int\n{aliases}def main(x: T40): pass", "a.py").schema)) < 50_000


@pytest.mark.parametrize(
    "block",
    [
        "#/// script\n#dependencies = ['a']\n#///",
        "#\t///  script \n# dependencies = ['a']\n#  /// ",
        "# /// script\n\n# dependencies = ['a']\n \n# ///",
    ],
)
def test_header_block_is_parsed_with_any_spacing(block):
    text = block + "\n# Prose.\n"
    assert (read_script_header(text, "a", "a.py").manifest, extract_opening_comment(text)) == (
        {"dependencies": ["a"]},
        "Prose.",
    )


def test_second_header_block_is_rejected():
    with assert_raises_code("invalid", "a.py:4: a script has one"):
        read_script_header("# /// script\n# ///\ncode\n# /// script\n# dependencies = ['a']\n# ///\n", "a", "a.py")
