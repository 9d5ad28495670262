"""A value that `toolcrib import` set aside may be a password, so errors mask it even if it is a plain word."""

import pytest

from tests.support import assert_raises_code
from tests.upstream.support import ScriptedServer, run_action

VARIABLE = "TOOLCRIB_VALUE_SRV_P"
MASKED_MESSAGE = f"cannot connect with -p [secret {VARIABLE}]"


@pytest.fixture(autouse=True)
def server(crib):
    crib.container.secrets.store_secret(VARIABLE, "swordfish")
    return ScriptedServer(crib, args=["-p", f"${{{VARIABLE}}}"])


def test_imported_value_is_masked_in_a_protocol_error_and_its_log_entry(crib, cli):
    with assert_raises_code("failed") as caught:
        run_action(crib, "echo_arguments", form="protocol_error")
    assert MASKED_MESSAGE in caught.value.message
    assert "swordfish" not in str(caught.value.to_dict())
    assert MASKED_MESSAGE in cli("log", "--json").stdout


def test_imported_value_is_masked_in_an_error_result_and_its_log_entry(crib, cli):
    reply = run_action(crib, "echo_arguments", form="error_result")
    assert reply["result"] == MASKED_MESSAGE
    assert "swordfish" not in str([reply, reply.text, reply.upstream])
    assert MASKED_MESSAGE in cli("log", "--json").stdout


def test_plain_word_is_not_masked_in_a_successful_result(crib):
    assert run_action(crib, "echo_arguments", form="result")["result"] == "cannot connect with -p swordfish"
