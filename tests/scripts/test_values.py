"""The types that `main` asks for, and the JSON form of what a script returns or prints."""

import pytest

from tests.support import assert_raises_code, require_program

TYPES = """
from __future__ import annotations
import dataclasses, datetime, enum, typing
from decimal import Decimal
from typing import Literal, NamedTuple, Optional, TypedDict
if typing.TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import PurePath
class Unit(enum.Enum):
    CELSIUS = "c"
class Level(enum.Enum):
    LOW = enum.auto()
@dataclasses.dataclass
class Stop:
    day: datetime.date
    then: Optional[Stop] = None
class Pair(NamedTuple):
    unit: Unit
class Options(TypedDict, total=False):
    price: Decimal
Units = list[Unit]
"""
CONVERSIONS = [
    ("Unit", "c", "Unit.CELSIUS"),
    ("Level | None", "LOW", "Level.LOW"),
    ("Units", ["c"], "[Unit.CELSIUS]"),
    ("Literal['auto'] | Unit", "auto", "'auto'"),
    ("Decimal", 0.1, "Decimal('0.1')"),
    ("datetime.datetime", "2020-01-02T03:04", "datetime.datetime(2020, 1, 2, 3, 4)"),
    ("Stop", {"day": "2020-01-02", "then": {"day": "2020-01-03"}}, "Stop(day(2), Stop(day(3)))"),
    ("Pair", {"unit": "c"}, "Pair(Unit.CELSIUS)"),
    ("Options", {"price": "1.10"}, "{'price': Decimal('1.10')}"),
    ("set[int]", [1, 1], "{1}"),
    ("tuple[int, bytes]", [1, "é"], "(1, 'é'.encode())"),
    ("dict[int, str]", {"1": "a"}, "{1: 'a'}"),
    ("Sequence[PurePath]", ["a"], "[__import__('pathlib').PurePath('a')]"),
    ("typing.Any", {"a": [1]}, "{'a': [1]}"),
]


def test_arguments_are_converted_to_annotated_types(create_tool):
    annotations, values, expected = zip(*CONVERSIONS, strict=True)
    names = [f"a{index}" for index in range(len(values))]
    signature = ", ".join(map(": ".join, zip(names, annotations, strict=True)))
    code = f"day = lambda n: datetime.date(2020, 1, n)\ndef main({signature}):\n"
    code += f"    return [[*map(repr, row)] for row in ([{', '.join(names)}], [{', '.join(expected)}])]"
    actual_reprs, expected_reprs = create_tool(TYPES + code)(**dict(zip(names, values, strict=True)))["result"]
    assert actual_reprs == expected_reprs


def test_argument_that_fails_conversion_is_named(create_tool):
    call = create_tool(TYPES + "def main(unit: Unit = Unit.CELSIUS, stop: Stop | None = None): pass")
    with assert_raises_code("invalid", "unit: .* is not one of c"):
        call(unit="f")
    with assert_raises_code("invalid", '"day" is a required property'):
        call(stop={})
    with assert_raises_code("invalid", "stop is not a valid Stop .*tomorrow"):
        call(stop={"day": "tomorrow"})


def test_pydantic_models_and_fields_are_converted(create_tool):
    code = """
        from pydantic import BaseModel, Field, HttpUrl
        class Site(BaseModel):
            url: HttpUrl
        def main(site: Site, n: int = Field(2, ge=1), tags: list = Field(default_factory=list), x: str = Field(None)):
            return [site, site.url.host, n, tags, x]
    """
    call = create_tool(code, dependencies=["pydantic"])
    assert call(site={"url": "http://a.example"})["result"] == [{"url": "http://a.example/"}, "a.example", 2, [], None]
    with assert_raises_code("invalid", "minimum of 1"):
        call(site={"url": "http://a.example"}, n=0)


def test_decorated_main_keeps_its_annotations(create_tool):
    code = "import datetime\n@(lambda f: lambda **given: f(**given))\ndef main(day: datetime.date): return day.year"
    assert create_tool(code)(day="2020-01-02") == {"result": 2020}


@pytest.mark.parametrize(
    "class_header", ["@dataclass\nclass Visit", "class Visit(NamedTuple)", "class Visit(TypedDict)"]
)
def test_field_can_use_type_checking_only_import(create_tool, class_header):
    code = f"""
import datetime
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypedDict
if TYPE_CHECKING:
    from shop import Customer
{class_header}:
    day: datetime.date
    who: Customer | None
def main(visit: Visit): return repr(visit)
"""
    assert "datetime.date(2020, 1, 2)" in create_tool(code)(visit={"day": "2020-01-02", "who": None})["result"]


def test_omitted_positional_parameter_gets_its_default(create_tool):
    assert create_tool("def main(a=None, b=None, /): return [a, b]")(b=1) == {"result": [None, 1]}


def test_async_main_can_return_common_types(create_tool):
    call = create_tool("""
        import asyncio, dataclasses, datetime, decimal, pathlib, typing
        @dataclasses.dataclass
        class Point:
            x: int
            shared: typing.ClassVar[int] = 0
        async def main():
            await asyncio.sleep(0)
            return [Point(1), {2}, datetime.date(2020, 1, 2), decimal.Decimal("0.10"), pathlib.Path("a"), float("nan")]
    """)
    assert call()["result"] == [{"x": 1}, [2], "2020-01-02", "0.10", "a", None]
    assert create_tool("async def main(): yield 1; yield 2", "generator")() == {"result": [1, 2]}


def test_non_string_keys_are_converted(create_tool):
    call = create_tool("import datetime\ndef main(n, /): return [iter([n]), {datetime.date(2020, 1, 2): 1, (1, 2): 2}]")
    assert call(n=5)["result"] == [[5], {"2020-01-02": 1, "[1,2]": 2}]


def test_output_is_parsed_only_if_lossless(create_tool):
    call = create_tool('#!/bin/bash\necho "$ARG_TEXT"')
    for text in ("1234e567", "1e21", "NaN", "007", "1.10", "0.12345678901234567890123"):
        assert call(text=text) == {"result": text}
    values = {"null": None, "1.5": 1.5, "1e-7": 1e-7, '{"a": 1.50}': {"a": 1.5}, r'"\ud83d\ude00\ud83d"': "😀?"}
    assert {text: call(text=text)["result"] for text in values} == values


def test_node_output_is_complete_after_process_exit(create_tool):
    require_program("node")
    assert (
        len(create_tool("#!/usr/bin/env node\nconsole.log('.'.repeat(3e6)); process.exit()")()["result"]) == 3_000_000
    )


def test_script_can_wrap_its_stdout(create_tool):
    code = "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.detach())\ndef main(): print('é')"
    assert create_tool(code)() == {"result": None, "stdout": "é"}
