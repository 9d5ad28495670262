"""Hand-written item files are parsed leniently, and hostile ones are rejected."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import assert_raises_code
from toolcrib.items.models import ItemBundle
from toolcrib.items.parsing.parser import parse_item
from toolcrib.items.parsing.yaml_document import read_yaml
from toolcrib.items.passages import MAX_PASSAGE_LENGTH, split_passages


def parse_file(name, text, item_type="tool"):
    data = text if isinstance(text, bytes) else text.encode()
    return parse_item(ItemBundle(name.partition(".")[0], item_type, name, {name: data}))


@pytest.mark.parametrize(
    ("parameter", "schema"),
    [
        ("x: int", {"type": "integer"}),
        ("x: 'float' = 1.5", {"type": "number", "default": 1.5}),
        ("x=2", {"type": "number", "default": 2}),
        ("x: str | None = None", {"type": ["string", "null"]}),
        ("x: Optional[list[str]] = None", {"type": ["array", "null"], "items": {"type": "string"}}),
        ("x: list", {"type": "array", "items": {}}),
        ("x: dict[str, int]", {"type": "object", "additionalProperties": {"type": "integer"}}),
        ("x: typing.Literal['a', 'b']", {"type": "string", "enum": ["a", "b"]}),
        ("x: Annotated[bool, 'Whether.']", {"type": "boolean", "description": "Whether."}),
        ("*, x: pathlib.Path", {"type": "string", "format": "path"}),
        ("x: Thing = make()", {}),
    ],
)
def test_schema_is_derived_from_the_annotations_of_main(parameter, schema):
    assert parse_file("a.py", f'"""Doc."""\nasync def main({parameter}): ...').schema["properties"] == {"x": schema}


@pytest.mark.parametrize(
    ("signature", "has_guard", "is_called"),
    [("", False, True), ("", True, False), ("argv=None", True, False), ("argv", False, True), ("n", True, True)],
)
def test_a_guarded_main_that_takes_only_argv_is_a_program(signature, has_guard, is_called):
    source = f'"""Doc."""\ndef main({signature}): ...\n'
    if has_guard:
        source += 'if __name__ == "__main__":\n    main()\n'
    item = parse_file("a.py", source)
    assert item.calls_main == is_called
    assert item.schema["additionalProperties"] != is_called


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", '# -*- coding: utf-8 -*-\n"""Résumé maker.\n\nArgs:\n    x: One.\n"""\ndef main(x): ...'),
        ("a.py", 'def main():\n\t"""Résumé maker."""'),
        ("a.py", "#!/usr/bin/env python3\n# /// script\n# dependencies = []\n# ///\n# Résumé maker.\nprint()"),
        ("a.sh", "#!/bin/sh\nset -eu\n# shellcheck disable=SC1\n# Résumé\n# maker.\n#\n# Usage: a\necho"),
        ("a.js", "'use strict';\n/**\n * Résumé maker.\n */\nconsole.log()"),
        ("a.yaml", "tool_type: runtime\nconfig:\n\tcommand: x\ndescription: Résumé maker."),
    ],
)
@pytest.mark.parametrize("encode_text", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_description_is_read_from_docstring_comment_or_manifest(name, text, encode_text):
    assert parse_file(name, encode_text(text)).description == "Résumé maker."


def test_ids_versions_and_dates_are_parsed_as_strings():
    metadata = parse_file(
        "007.md", "---\nzettel_id: 007\nversion: 1.10\ndate: 2027-01-02\ntags: a, b\n---\n", "knowledge"
    ).metadata
    assert metadata == {"zettel_id": "007", "version": "1.10.0", "date": "2027-01-02", "tags": ["a", "b"]}
    assert (
        parse_file("a.sh", "#!/bin/sh\n# Doc.\n# /// script\n# [tool.toolcrib]\n# version = 1.10\n# ///\n").version
        == "1.10.0"
    )


@pytest.mark.parametrize(
    ("yaml_value", "expected"),
    [
        ("Use when: asked", "Use when: asked"),
        ("Use it\n  when: asked", "Use it when: asked"),
        ('"Quoted" and more', '"Quoted" and more'),
        ("[beta] tools", "[beta] tools"),
        ("`code` first", "`code` first"),
    ],
)
def test_unquoted_description_with_yaml_syntax_is_repaired(yaml_value, expected):
    assert (
        parse_file("a.md", f"---\nname: a\ndescription: {yaml_value}\ntags: [x]\n---\nBody", "directive").description
        == expected
    )


@pytest.mark.parametrize(
    ("front_matter", "cause"),
    [
        ("name: a\ntags: [x\nmore: 1\n---", r"a.md:\d: cannot be read as YAML"),
        ("name: a\nname: b\n---", "a.md:3: .*duplicate"),
        ("name: a\n", "not closed"),
        (
            "a: &a [x, x]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True))
            + "---",
            "aliases",
        ),
        ("a: &a [*a]\n---", "nested"),
        ("a: " + "[" * 100_000 + "\n---", "nested"),
        ("a: !!python/object/apply:os.system [x]\n---", "YAML"),
    ],
    ids=range(7),
)
def test_invalid_front_matter_is_reported_with_its_cause(front_matter, cause):
    with assert_raises_code("invalid", cause):
        parse_file("a.md", f"---\n{front_matter}\nBody", "directive")


def test_code_block_is_not_split_or_parsed_as_headings():
    code = "```sh\n" + "# not a heading\n\n" * 100 + "```"
    assert split_passages(f"# A\n\nOne.\n\n## B\n\n{code}\n\n# C\nTwo.") == [
        ("A", "One."),
        ("A > B", code),
        ("C", "Two."),
    ]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["word ", "End. ", "\n", "\n\n", "長" * 400, "x" * 1000, "- item\n"]), max_size=60))
def test_passages_preserve_all_text_within_the_length_limit(parts):
    passages = split_passages("".join(parts))
    assert "".join("".join(passage.text for passage in passages).split()) == "".join("".join(parts).split())
    assert all(len(passage.text) <= MAX_PASSAGE_LENGTH + 2 for passage in passages)


def test_no_break_spaces_in_indentation_are_parsed_as_spaces():
    text = "description: 5 €\nconfig:\n  timeout: 3\ntags:\n  - a\nparameters:\n  - name: n\n    type: int\n"
    assert read_yaml(text.replace(" ", "\xa0"), "x", "x.yaml").data == {
        "description": "5\xa0€",
        "config": {"timeout": 3},
        "tags": ["a"],
        "parameters": [{"name": "n", "type": "int"}],
    }
