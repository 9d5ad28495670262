"""`toolcrib run`."""

import sys

import click
import msgspec

from toolcrib.cli.command import type_option, with_crib, yes_option
from toolcrib.cli.prompts import run_with_approvals
from toolcrib.crib import AsyncCrib
from toolcrib.errors import CribError, ErrorCode
from toolcrib.json_types import JsonObject
from toolcrib.toolbox.arguments import parse_text_arguments
from toolcrib.toolbox.calls import Reply


@click.command()
@click.argument("item_id", metavar="ID")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@type_option
@click.option("--parameters", metavar="JSON", help="The arguments as one object; - reads it from standard input.")
@yes_option
@with_crib
async def run(
    crib: AsyncCrib, item_id: str, pairs: tuple[str, ...], item_type: str | None, parameters: str | None, yes: bool
) -> Reply:
    """Values are converted by the tool's schema. A list is given as JSON, or by repeating its key."""
    values_by_key = _parse_pairs(pairs)
    arguments = _parse_json_arguments(parameters)
    # If there is no such item, the call itself reports and logs that.
    if item := crib.container.resolver.find_runnable_item(item_id, item_type, crib.caller):
        arguments |= parse_text_arguments(values_by_key, item)
        item_type = item.item_type
    return await run_with_approvals(
        crib, lambda: crib.execute(item_id, arguments, item_type=item_type or "tool"), yes=yes
    )


def _parse_pairs(pairs: tuple[str, ...]) -> dict[str, list[str]]:
    values_by_key: dict[str, list[str]] = {}
    for pair in pairs:
        key, equals_sign, value = pair.partition("=")
        if not equals_sign or not key:
            raise CribError(ErrorCode.INVALID, f"{pair!r} is not KEY=VALUE", "give each argument as in `width=200`")
        values_by_key.setdefault(key, []).append(value)
    return values_by_key


def _parse_json_arguments(parameters: str | None) -> JsonObject:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig") if parameters == "-" else parameters
        return msgspec.json.decode(text or "{}", type=JsonObject)
    except (msgspec.MsgspecError, UnicodeError) as error:
        message = f"--parameters is not a JSON object: {error}"
        raise CribError(ErrorCode.INVALID, message, """write it as '{"n": 2}'""") from error
