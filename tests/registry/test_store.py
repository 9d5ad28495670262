"""The registry's store, on both SQLite and PostgreSQL."""

import base64
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest
import sqlalchemy as sa
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.registry.samples import build_package, build_script, build_skill, get_outcome, sign_package
from tests.support import assert_raises_code
from toolcrib.items.models import ItemBundle
from toolcrib.registry.packages import pack_bundle, unpack_bundle
from toolcrib.registry.roster import verify_roster
from toolcrib.registry.schemas import MEMBER_KEY_NAMESPACE, File
from toolcrib.registry.store.identity import LOCAL_ADMIN, Identity
from toolcrib.registry.store.index import get_term_weights
from toolcrib.registry.store.migrations import MIGRATIONS
from toolcrib.registry.store.store import RegistryStore
from toolcrib.search.document import SearchDocument
from toolcrib.search.embedder import get_embedder
from toolcrib.settings import Settings
from toolcrib.trust import sshsig

ANONYMOUS = Identity()
KEY = Ed25519PrivateKey.generate()


@pytest.fixture
def store(database):
    with closing(RegistryStore(Settings(), database)) as opened_store:
        yield opened_store


def add_member(store, name, key=None, access_level="publish"):
    store.members.add_member(LOCAL_ADMIN, name)
    identity = store.tokens.verify_token(store.tokens.create_token(LOCAL_ADMIN, name, access_level).secret)
    if key:
        store.members.add_key(identity, sshsig.sign_message(key, MEMBER_KEY_NAMESPACE, identity.token_hash.encode()))
    return identity


@pytest.fixture
def ann(store):
    return add_member(store, "ann", KEY)


def get_version_states(store, item_id="number"):
    return {
        release.version: release.state
        for listing in store.items.get_listings(LOCAL_ADMIN, item_id)
        for release in listing.versions
    }


def search_versions(store, query, item_type=None, include_private=True):
    return [
        (match.id, match.version)
        for match in store.index.search_items(query, item_type, 5, "", include_private=include_private)
    ]


def test_directory_item_round_trips_byte_for_byte(store, ann):
    files = {
        "SKILL.md": build_skill("greet").encode(),
        "data/é x.bin": bytes(range(256)),
        "run": b"#!/bin/sh\r\n",
        "e": b"",
    }
    sent = sign_package(
        KEY, ItemBundle("greet", "directive", "SKILL.md", files, True, frozenset({"run"})), "social/hello"
    )
    assert store.items.publish_package(ann, sent).publisher == "ann"
    downloaded = store.items.download_package(ann, "greet", "directive", "1.0.0")
    assert (unpack_bundle(downloaded).files, unpack_bundle(downloaded).executable_files, downloaded.category) == (
        unpack_bundle(sent).files,
        {"run"},
        "social/hello",
    )


def test_publish_rejects_modified_and_unsigned_content(store, ann):
    stored = unpack_bundle(build_package(KEY))
    altered = stored.with_file("number.py", stored.files["number.py"].replace(b"return 1", b"return 2"))
    with assert_raises_code("modified"):
        store.items.publish_package(ann, pack_bundle(altered, ""))
    with assert_raises_code("unsigned"):
        store.items.publish_package(ann, pack_bundle(stored.with_file("number.py", build_script().encode()), ""))
    assert store.items.get_listings(LOCAL_ADMIN, "number") == []


@pytest.mark.parametrize("path", ["../x", "/etc/x", "a/../../x", "a\\..\\x", "a//b", ".git/hooks/x", ".env", "a\0"])
def test_publish_rejects_path_outside_item(store, ann, path):
    files = {"SKILL.md": build_skill("greet").encode(), path: b"x"}
    with assert_raises_code("invalid"):
        store.items.publish_package(ann, sign_package(KEY, ItemBundle("greet", "directive", "SKILL.md", files, True)))


def test_publish_rejects_invalid_package(store, ann):
    note = ItemBundle("note", "knowledge", "note.md", {"note.md": b"---\nversion: draft\n---\nText\n"})
    for invalid_package in (
        replace(build_package(KEY), category="../x"),
        replace(build_package(KEY), files=[File("number.py", "not base64!")]),
        build_package(KEY, result="1 +"),
        build_package(KEY, "python"),
        sign_package(KEY, note),
    ):
        with assert_raises_code("invalid"):
            store.items.publish_package(ann, invalid_package)


def test_publish_never_replaces_a_version(store, ann):
    store.items.publish_package(ann, build_package(KEY))
    store.items.withdraw_versions(ann, "number", "tool", "1.0.0")
    for version in ("1.0.0", "1.0.0+again", "01.0.0"):
        with assert_raises_code("exists"):
            store.items.publish_package(ann, build_package(KEY, version=version, result=2))


@pytest.mark.parametrize("is_new_name", [True, False])
def test_exactly_one_concurrent_publish_succeeds(store, database, ann, is_new_name):
    if not is_new_name:
        store.items.publish_package(ann, build_package(KEY, version="0.9.0"))
    barrier = threading.Barrier(20)

    def try_publish(number):
        with closing(RegistryStore(Settings(), database)) as own_store:
            barrier.wait()
            return get_outcome(lambda: own_store.items.publish_package(ann, build_package(KEY, result=number)))

    with ThreadPoolExecutor(20) as pool:
        results = list(pool.map(try_publish, range(20)))
    assert sorted(results) == ["exists"] * 19 + ["ok"]
    stored_bundle = unpack_bundle(store.items.download_package(ann, "number", "tool", "1.0.0"))
    assert f"return {results.index('ok')}\n" in stored_bundle.read_text()
    assert search_versions(store, "number") == [("number", "1.0.0")]


def test_failed_publish_is_rolled_back(store, ann):
    with store.database.begin_write() as session:
        session.execute_sql("ALTER TABLE terms RENAME TO elsewhere")
    with assert_raises_code("unavailable"):
        store.items.publish_package(ann, build_package(KEY))
    with store.database.begin_read() as session:
        assert [
            session.execute_sql(f"SELECT 1 FROM {table}") for table in ("items", "owners", "versions", "files")
        ] == [[]] * 4


def test_first_publisher_owns_name_and_can_add_owners(store, ann):
    key = Ed25519PrivateKey.generate()
    ben = add_member(store, "ben", key)
    store.items.publish_package(ann, build_package(KEY))
    for operation in (
        lambda: store.items.publish_package(ben, build_package(key, version="2.0.0")),
        lambda: store.items.withdraw_versions(ben, "number", "tool", None),
        lambda: store.items.add_owner(ben, "number", "tool", "ben"),
        lambda: store.items.set_visibility(ben, "number", "tool", is_public=True),
        lambda: store.items.add_owner(ann, "number", "tool", "ben", replace_owners=True),
        lambda: store.items.remove_owner(ann, "number", "tool", "ann"),
        lambda: store.items.block_version(ann, "number", "tool", "1.0.0", "harmful"),
    ):
        assert get_outcome(operation) == "denied"
    assert store.items.add_owner(ann, "number", "tool", "ben").owners == ["ann", "ben"]
    assert store.items.publish_package(ben, build_package(key, version="2.0.0")).version == "2.0.0"
    assert store.items.add_owner(LOCAL_ADMIN, "number", "tool", "ben", replace_owners=True).owners == ["ben"]
    with assert_raises_code("denied", "belongs to ben"):
        store.items.publish_package(ann, build_package(KEY, version="3.0.0"))


def test_publish_rejects_signer_who_is_not_a_member(store, ann):
    stranger = Ed25519PrivateKey.generate()
    with assert_raises_code("untrusted"):
        store.items.publish_package(ann, build_package(stranger))
    with assert_raises_code("invalid"):
        store.members.add_key(ann, sshsig.sign_message(stranger, MEMBER_KEY_NAMESPACE, b"another token"))


def test_item_is_private_until_made_public(store, ann):
    store.items.publish_package(ann, build_package(KEY))
    assert (
        store.items.get_listings(ANONYMOUS, "number"),
        search_versions(store, "give a number", include_private=False),
    ) == ([], [])
    with assert_raises_code("not_found"):
        store.items.download_package(ANONYMOUS, "number", "tool", "1.0.0")
    store.items.set_visibility(ann, "number", "tool", is_public=True)
    store.items.publish_package(ann, build_package(KEY, version="1.1.0"))
    assert store.items.download_package(ANONYMOUS, "number", "tool", "1.0.0").id == "number"
    assert search_versions(store, "give a number", include_private=False) == [("number", "1.1.0")]
    store.items.set_visibility(ann, "number", "tool", is_public=False)
    assert search_versions(store, "give a number", include_private=False) == []


def test_search_indexes_latest_published_version(store, ann):
    for version, description in (
        ("1.9.0", "Count apples."),
        ("1.10.0", "Count pears."),
        ("2.0.0-rc.1", "Count plums."),
    ):
        store.items.publish_package(ann, build_package(KEY, version=version, description=description))
    assert (search_versions(store, "pear"), search_versions(store, "apples plums")) == ([("number", "1.10.0")], [])
    [release] = store.items.withdraw_versions(ann, "number", "tool", "1.10.0")
    assert (search_versions(store, "pear"), search_versions(store, "apple")) == ([], [("number", "1.9.0")])
    with assert_raises_code("withdrawn"):
        store.items.download_package(ann, "number", "tool", "1.10.0")
    assert store.items.download_package(ann, "number", "tool", "1.10.0", release.digest).id == "number"
    store.items.withdraw_versions(ann, "number", "tool", None)
    assert search_versions(store, "number") == []


def test_block_overrides_digest_download_and_withdrawal(store, ann):
    release = store.items.publish_package(ann, build_package(KEY))
    store.items.block_version(LOCAL_ADMIN, "number", "tool", "1.0.0", "it leaks")
    store.items.withdraw_versions(ann, "number", "tool", "1.0.0")
    with assert_raises_code("blocked", "it leaks"):
        store.items.download_package(ann, "number", "tool", "1.0.0", release.digest)
    assert verify_roster("", store.members.sign_roster(ann)).roster.blocked == {
        release.digest: ("number", "1.0.0", "it leaks")
    }
    store.items.unblock_version(LOCAL_ADMIN, "number", "tool", "1.0.0")
    assert (get_version_states(store), search_versions(store, "number")) == (
        {"1.0.0": "published"},
        [("number", "1.0.0")],
    )


@pytest.mark.parametrize("query", ["multi-agent", "what's new", "a AND", 'c++ "x', "\0 :kind %s ;--", "天気", "the"])
def test_search_treats_query_as_plain_text(store, ann, query):
    store.items.publish_package(ann, build_package(KEY, description="A new multi-agent c++ 天気予報."))
    assert bool(search_versions(store, query)) == (query in ("multi-agent", "what's new", 'c++ "x', "天気"))
    assert search_versions(store, query, "directive") == []


def test_search_limits_passages_per_item(store, ann):
    text = "".join(f"# Apples {index}\nApples, apples and apples.\n\n" for index in range(40))
    store.items.publish_package(
        ann, sign_package(KEY, ItemBundle("note", "knowledge", "note.md", {"note.md": text.encode()}))
    )
    store.items.publish_package(ann, build_package(KEY, description="Count the apples in one of the baskets."))
    assert [name for name, _ in search_versions(store, "apples")] == ["note", "note", "number"]


def test_vector_search_finds_item_without_shared_terms(embeddings, store, ann):
    for name, description in (
        ("skies", "Forecast of rain and temperature."),
        ("mail", "Send a message."),
        ("cut", "Crop."),
    ):
        store.items.publish_package(ann, build_package(KEY, name, description=description))
    store.index.vectors.embed_pending_documents()
    model = get_embedder(Settings()).get_fingerprint()
    first = store.index.search_items("will I need an umbrella", None, 5, model, include_private=True)[0]
    assert first.id == "skies"
    assert len(base64.b64decode(first.vectors)) % 384 == 0 < len(first.vectors)
    assert (
        store.index.search_items("will I need an umbrella", None, 5, "another model", include_private=True)[0].vectors
        == ""
    )
    assert (
        search_versions(store, "umbrella", include_private=False)
        == search_versions(store, "umbrella", "knowledge")
        == []
    )


def test_documents_are_reembedded_after_model_change(embeddings, store, database, ann):
    store.items.publish_package(ann, build_package(KEY, "skies", description="Forecast of rain."))
    store.index.vectors.embed_pending_documents()
    with store.database.begin_write() as session:
        session.set_setting("model", "another")
        session.execute_sql("UPDATE documents SET vectors = :wrong", wrong=b"123")
    assert search_versions(store, "umbrella") == []
    with closing(RegistryStore(Settings(), database)) as restarted:
        assert search_versions(restarted, "umbrella") == [("skies", "1.0.0")]


def test_tokens_are_hashed_scoped_revocable_and_expire(store, ann):
    token = store.tokens.create_token(LOCAL_ADMIN, "ann", "read")
    with store.database.begin_read() as session:
        assert token.secret[4:] not in repr(session.execute_sql("SELECT * FROM tokens"))
    reader = store.tokens.verify_token(token.secret)
    with assert_raises_code("denied"):
        store.items.publish_package(reader, build_package(KEY))
    with assert_raises_code("denied"):
        store.tokens.create_token(reader, "ann", "publish")
    with assert_raises_code("not_found"):
        store.tokens.revoke_token(add_member(store, "ben"), token.id)
    store.tokens.revoke_token(ann, token.id)
    with assert_raises_code("unauthorized", "revoked"):
        store.tokens.verify_token(token.secret)
    with assert_raises_code("unauthorized", "expired"):
        store.tokens.verify_token(store.tokens.create_token(LOCAL_ADMIN, "ann", "publish", days=-1).secret)


def test_member_cannot_extend_token_or_administer(store, ann):
    assert (
        store.tokens.verify_token(store.tokens.create_token(ann, "ann", "read", days=3000).secret).expiry_time
        == ann.expiry_time
    )
    assert {token.member for token in store.tokens.list_tokens(add_member(store, "ben"))} == {"ben"}
    for operation in (
        lambda: store.members.add_member(ann, "ann", is_admin=True),
        lambda: store.members.remove_member(ann, "ben"),
        lambda: store.tokens.create_token(ann, "admin", "publish"),
        lambda: store.members.remove_member(LOCAL_ADMIN, "admin"),
    ):
        assert get_outcome(operation) == "denied"


def test_roster_lists_former_member_with_published_digests(store, ann):
    release = store.items.publish_package(ann, build_package(KEY))
    secret = store.tokens.create_token(ann, "ann", "publish").secret
    assert verify_roster("", store.members.sign_roster(ann)).roster.members == {release.signer: "ann"}
    store.members.remove_member(LOCAL_ADMIN, "ann")
    store.members.add_member(LOCAL_ADMIN, "ann")
    roster = verify_roster("", store.members.sign_roster(LOCAL_ADMIN)).roster
    assert (roster.members, roster.former) == ({}, {release.signer: [release.digest]})
    with assert_raises_code("unauthorized"):
        store.tokens.verify_token(secret)


def test_concurrent_first_opens_share_schema_and_key(database):
    def get_signer(_):
        with closing(RegistryStore(Settings(), database)) as own_store:
            return own_store.members.get_roster_signer()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(get_signer, range(4)))) == 1


def test_store_rejects_newer_schema_version(store, database):
    with store.database.begin_write() as session:
        assert sa.inspect(session.connection).has_table("versions")
        assert session.fetch_column("SELECT version_num FROM alembic_version") == [f"{len(MIGRATIONS):04d}"]
        session.execute_sql("UPDATE alembic_version SET version_num = '9999'")
    with assert_raises_code("unsupported"):
        RegistryStore(Settings(), database)


def test_unusable_database_error_names_file_and_hides_password(tmp_path):
    (tmp_path / "x.db").write_text("not a database, but long enough to be taken for a header")
    with assert_raises_code("unavailable", "x.db"):
        RegistryStore(Settings(), str(tmp_path / "x.db"))
    with assert_raises_code("invalid") as caught:
        RegistryStore(Settings(), "mysql://user:hunter2@localhost/x")
    assert "hunter2" not in str(caught.value.to_dict())


def test_stored_term_format_is_stable():
    """Databases store these terms, so a change needs a migration that calls `replace_item_documents` for each item."""
    document = SearchDocument("", "resizeImage_v2", "Résumés of running multi-agent 天気予報.", "width: pixels")
    assert zlib.crc32(repr(sorted(get_term_weights(document))).encode()) == 790173534
