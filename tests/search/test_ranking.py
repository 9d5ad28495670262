"""The order of hits, and when results are reported as weak."""

import pytest

from tests.search.support import TOOLS, add_documents, search_names
from toolcrib.search.document import ExternalDocument, SearchDocument
from toolcrib.search.ranking import rank_documents
from toolcrib.search.schema_text import describe_schema
from toolcrib.search.vectors import embed_documents, list_embedding_texts


@pytest.fixture(autouse=True)
def indexed_tools(index):
    add_documents(index, TOOLS)


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("multi-agent", "Coordinate a multi-agent team."),
        ("what's new", "List what's new in a release."),
        ("b AND", "Compute b AND c for two bits."),
        ('c++ "x', "Compile C++ for the X window system."),
        ("resume", "Proofread a résumé."),
        ("compiling", "Compiles a program."),
        ("天气", "查询城市的天气预报"),
        ("погода", "Погода в городе на завтра"),
        ("翻訳", "文章を英語に翻訳します"),
        ("날씨", "오늘의 날씨를 알려줍니다"),
        ("อากาศ", "พยากรณ์อากาศวันนี้"),
        ("मौसम", "आज का मौसम बताता है"),
        ("طقس", "يعرض طقس المدينة"),
    ],
)
def test_text_in_any_script_is_found_by_its_words(index, search_type, query, text):
    distractors = [
        "发送电子邮件",
        "Отправить письмо",
        "メールを送る",
        "이메일을 보냅니다",
        "ส่งอีเมล",
        "ईमेल भेजें",
        "أرسل رسالة",
    ]
    add_documents(
        index, {"expected": text} | {f"other{number}": distractor for number, distractor in enumerate(distractors)}
    )
    results = index.search_documents(query)
    assert (results.hits[0].name, results.search_type, results.is_weak) == ("expected", search_type, False)


@pytest.mark.parametrize(
    "query", ["a AND", '"', "*", "NEAR(", "\x00", "\ud800", "the of", "🙂", "x " * 30_000], ids=len
)
def test_any_text_is_a_valid_query(index, search_type, query):
    results = index.search_documents(query)
    assert results.is_weak
    assert results.search_type == search_type


def test_tools_named_in_the_query_rank_first(index, search_type):
    query = "I will forecast the weather for a latitude with zip_folder, csv_stats and github.createIssue"
    assert set(search_names(index, query)[:3]) == {"zip_folder", "csv_stats", "github.createIssue"}
    assert set(search_names(index, "weather translate word_count")[:3]) == {"weather", "translate", "word_count"}
    assert search_names(index, "createIssue")[0] == "github.createIssue"
    add_documents(index, {"which": "Locate a program."})
    assert search_names(index, "forecast with `which`")[0] == "which"


def test_name_that_is_an_ordinary_word_does_not_rank_first_in_a_sentence(index, search_type):
    add_documents(index, {"report": "Print the quarterly accounts."})
    assert search_names(index, "report the pixel size of my image")[0] == "image_size"


def test_each_clause_of_a_query_gets_a_hit(index, search_type):
    add_documents(
        index,
        {
            f"sales_{number}": f"Summary statistics and totals of sales in CSV file number {number}."
            for number in range(20)
        },
    )
    query = "Get summary statistics and totals of the sales in my CSV file. Then compress the folder. Tell Slack too."
    assert {"zip_folder", "slack_post"} <= set(search_names(index, query))


def test_last_clause_of_a_long_query_gets_a_hit(index, search_type):
    query = "Our quarterly planning went on for a long while. " * 150 + "Now compress the folder."
    assert "zip_folder" in search_names(index, query, 3)


def test_exact_code_match_outranks_similar_texts(index, search_type):
    add_documents(
        index,
        {f"marker_{number}": f"Add marker {number}." for number in range(60)}
        | {"fix": "Restart the pump on marker4711."},
    )
    assert search_names(index, "marker4711")[0] == "fix"


def test_word_at_the_end_of_a_long_body_is_found(index, search_type):
    add_documents(
        index, {"handbook": "How we work."}, detail="Keep each change small. " * 500 + "Rotate the kubeconfig."
    )
    assert search_names(index, "kubeconfig")[0] == "handbook"


@pytest.mark.parametrize(("query", "name"), [("will it rain", "weather"), ("how big is this picture", "image_size")])
def test_embeddings_find_a_document_with_no_shared_word(index, model, query, name):
    assert search_names(index, query)[0] == name


def test_document_is_found_by_its_phrases(index, model):
    add_documents(index, {"frob": "Call the v2 endpoint."}, phrases=("order a taxi to the airport",))
    assert search_names(index, "book me a cab")[0] == "frob"


def test_results_are_weak_until_a_matching_document_exists(index, search_type):
    assert index.search_documents("send an email").is_weak
    add_documents(index, {"mailer": "Send an email over SMTP."})
    assert not index.search_documents("send an email").is_weak


def test_mention_in_a_long_body_is_not_a_good_match(index, model):
    body = "Workers take jobs from a queue and retry them with a growing delay. " * 40 + "send_email(user)\n" * 12
    add_documents(index, {"background-jobs": "Patterns for task queues in Python."}, detail=body)
    assert index.search_documents("send an email").is_weak


def test_generated_name_matches_only_exactly(index, search_type):
    add_documents(index, {"mem-1a2b3c4d5e6f": "Staging listens on 5432."})
    assert list_embedding_texts(SearchDocument("", "mem-1a2b3c4d5e6f", "Staging.")) == ["Staging."]
    assert search_names(index, "see mem-1a2b3c4d5e6f")[0] == "mem-1a2b3c4d5e6f"
    assert index.search_documents("mem").is_weak


def test_passage_is_boosted_by_the_preceding_match(index, search_type):
    turns = ["Lunch is late.", "Hello.", "Hi.", "Which port does staging use?", "It is 5433 since Monday."]
    for position, text in enumerate(turns):
        add_documents(index, {f"turn{position}": text}, group="talk", sequence=("call", str(position)))
    assert search_names(index, "staging port", 2, groups=["talk"]) == ["turn3", "turn4"]


def test_filter_sees_hits_in_rank_order_and_only_up_to_the_limit(index, search_type):
    filtered_hits = []
    results = index.search_documents(
        "send text, image or file", 2, accept_hit=lambda hit: filtered_hits.append(hit) or len(filtered_hits) > 1
    )
    assert filtered_hits == index.search_documents("send text, image or file", 3).hits
    assert results.hits == filtered_hits[1:]


def test_filter_can_select_a_low_ranked_hit(index, search_type):
    add_documents(
        index, {f"count{number}": "Count the words." for number in range(300)}, phrases=("count words", "word count")
    )
    add_documents(index, {"last": "Lists, among a great many other things of all kinds, some words."})
    assert search_names(index, "count words", accept_hit=lambda hit: hit.name == "last") == ["last"]


def test_external_documents_score_like_indexed_ones(index, settings, search_type):
    external_copy = SearchDocument("registry", "weather", TOOLS["weather"])
    vectors = embed_documents(settings, [external_copy])[0] if search_type == "vector_hybrid" else None
    for candidate in (ExternalDocument(external_copy), ExternalDocument(external_copy, vectors)):
        first, second = index.search_documents("forecast for a latitude", 2, external_documents=[candidate]).hits
        assert {first.key, second.key} == {"weather", "registry"}
        assert first.score == pytest.approx(second.score, abs=0.005)


def test_documents_can_be_ranked_without_an_index(settings, search_type):
    results = rank_documents(
        settings, "compress my folder", [SearchDocument(name, name, text) for name, text in TOOLS.items()], 1
    )
    assert ([hit.name for hit in results.hits], results.search_type) == (["zip_folder"], search_type)
    assert rank_documents(settings, "compress my folder", []).hits == []


def test_usage_boosts_a_tool_only_for_similar_queries(index, open_index, search_type):
    unrelated = index.search_documents("count the words")
    assert search_names(index, "ship the nightly image")[0] != "zip_folder"
    index.record_usage("ship the nightly image", "zip_folder")
    assert search_names(open_index(), "ship the nightly image now")[0] == "zip_folder"
    assert index.search_documents("count the words") == unrelated


def test_usage_boosts_do_not_displace_a_new_tool(index, search_type):
    for number, name in enumerate(TOOLS):
        index.record_usage(f"rotate the nightly backup keys {number}", name)
    add_documents(index, {"rotate": "Rotate keys."})
    assert "rotate" in search_names(index, "rotate the nightly backup keys 3", 2)


def test_schema_text_lists_own_parameters_first_and_is_bounded():
    definitions = {f"T{number}": {"properties": {f"far{number}": {}}} for number in range(500)}
    properties = {
        "unit": {"description": "Scale.", "enum": ["C", "F", 1]},
        "odd": [],
        "list": {"items": {"description": 5}},
    }
    lines = describe_schema({"$defs": definitions, "properties": properties}).splitlines()
    assert lines[:3] == ["unit: Scale. C, F", "list", "far0"]
    assert len(lines) == 100
