"""Code that calls every type of tool, and is published and installed with them."""

import sys
from pathlib import Path

import pytest

from tests.api.servers import run_scripted_server
from tests.registry.conftest import alice, bob, clear_registry_environment, create_user, server, start_server  # noqa: F401
from tests.support import ADD, approve_pending, assert_raises_code, create_item

CONVERTER = {
    "tool_type": "mcp_server",
    "config": {
        "transport": "stdio",
        "command": sys.executable,
        "args": [str(Path(__file__).with_name("converter.py"))],
    },
}
QUOTE = '''"""Quote an item's price in euros, with postage."""

async def main(item: str, postage: int = 4) -> float:
    listing = await call("shop_price", item=item)
    total = await call("add", a=listing["dollars"], b=postage)
    return await call("converter.to_euros", dollars=total)

await main("lamp")
'''


@pytest.fixture
def shop():
    with run_scripted_server() as api_server:
        api_server.replies.extend([(200, {}, {"dollars": 20})] * 3)
        yield api_server


def test_upstream_results_are_unwrapped_and_errors_are_raised(crib, run_code):
    create_item(crib, "converter", manifest=CONVERTER)
    approve_pending(crib, "converter")
    assert run_code("[await call('converter.to_euros', dollars=3), await call('converter.rates')]") == [
        1.5,
        {"EUR": 0.5},
    ]
    with assert_raises_code("failed", "line 1: converter.to_euros failed: .*no debts"):
        run_code("await call('converter.to_euros', dollars=-1)")


def test_workflow_is_saved_published_installed_and_run(alice, bob, shop):  # noqa: F811
    config = {"method": "GET", "url_template": shop.url + "/prices/{item}"}
    price = {"tool_type": "api", "description": "Look up a price.", "config": config, "parameters": ["item"]}
    create_item(alice, "shop_price", manifest=price)
    create_item(alice, "add", ADD)
    create_item(alice, "converter", manifest=CONVERTER)
    approve_pending(alice)
    assert alice.execute("run_code", {"code": QUOTE}) == {"result": 12}

    create_item(alice, "quote", QUOTE, executor="code", permissions={"tools": ["shop_price", "add", "converter.*"]})
    approve_pending(alice, "quote")
    assert alice.execute("quote", {"item": "desk", "postage": 10}) == {"result": 15}
    for name in ("shop_price", "add", "converter", "quote"):
        alice.publish(name)

    assert bob.search("quote a price in euros", source="registry")["items"][0]["id"] == "quote"
    assert {item["id"] for item in bob.install("quote")["items"]} == {"quote", "shop_price", "add", "converter"}
    with assert_raises_code("approval_required", "quote"):
        bob.execute("quote", {"item": "rug"})
    approve_pending(bob, "quote")
    with assert_raises_code("approval_required", "shop_price needs .* converter needs") as caught:
        bob.execute("quote", {"item": "rug"})
    assert caught.value.details["command"] == "toolcrib approve shop_price converter"
    approve_pending(bob, "shop_price")
    approve_pending(bob, "converter")
    assert bob.execute("quote", {"item": "rug", "postage": 0}) == {"result": 10}
    assert [request.path for request in shop.seen] == ["/prices/lamp", "/prices/desk", "/prices/rug"]
