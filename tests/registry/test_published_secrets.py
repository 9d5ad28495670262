"""`publish` refuses what the secret classifier recognises."""

import pytest

from tests.support import assert_raises_code, create_item

SKILL = "---\nname: deploy\ndescription: Deploy the site.\n---\nRun it.\n"
RANDOM = "q7Zk2Lm9Xw4Rt8Vb1Nc6Hd3Jf5Gs0Ya"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (".npmrc", "registry", r"\.npmrc"),
        ("home/.aws/credentials", "[default]", "credentials"),
        ("notes.txt", f"Log in with\n{'ghp'}_{RANDOM}abcde", r"a token \(notes.txt, line 2\)"),
        ("notes.txt", f"-----BEGIN {'PRIVATE'} KEY-----\n{RANDOM * 2}\n", "a private key"),
    ],
)
def test_credential_is_not_published(create_user, name, content, message):
    author = create_user("author")
    create_item(author, "deploy", item_type="directive", files={"SKILL.md": SKILL, name: content})
    with assert_raises_code("denied", message) as caught:
        author.publish("deploy", "directive")
    assert RANDOM not in repr(caught.value.to_dict())
    assert author.run_coroutine(author.registry.list_versions("deploy")) == []


def test_templates_and_examples_are_published(create_user):
    author = create_user("author")
    files = {"SKILL.md": SKILL, ".env.example": f"TOKEN=ghp_{'x' * 36}\nDB_PASSWORD=root", "id_rsa.pub": "ssh-rsa"}
    create_item(author, "deploy", item_type="directive", files=files)
    author.publish("deploy", "directive")
    assert len(author.run_coroutine(author.registry.list_versions("deploy"))) == 1
