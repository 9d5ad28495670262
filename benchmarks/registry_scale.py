"""Measure how a PostgreSQL registry's search latency and server memory grow with the catalog's size.

    python -m benchmarks.registry_scale --data DIR [--database postgresql://superuser@host/postgres]

DIR contains `seal-tools` and `mcp-tools`, whose 6,868 tools are embedded by the real model. Each further item joins two
of their descriptions, and its vector is a weighted sum of the two. Rows are bulk-loaded and then indexed, because
publishing each item would take hours. Searches go over HTTP to `toolcrib registry serve`, with the sizes interleaved.
"""

import os
import re
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import psycopg

from benchmarks.common import TOOLCRIB, create_parser, enter_temporary_project, print_table, record_duration
from benchmarks.datasets import MAX_ID_LENGTH, read_json_lines
from toolcrib.registry.account import RegistryAccount
from toolcrib.registry.remote import RemoteRegistry
from toolcrib.registry.schemas import Match
from toolcrib.registry.store.identity import LOCAL_ADMIN
from toolcrib.registry.store.index import get_term_weights
from toolcrib.registry.store.sections import SECTIONS, get_section
from toolcrib.registry.store.store import RegistryStore
from toolcrib.registry.store.vectors import build_hnsw_index_statements
from toolcrib.search.document import SearchDocument, Vectors
from toolcrib.search.embedder import get_embedder
from toolcrib.search.schema_text import describe_schema
from toolcrib.search.vectors import embed_documents, quantize_vectors
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import to_json

HIT_COUNT = 5
SECOND_VECTOR_WEIGHT = 0.7
ITEMS_PER_PUBLIC_ITEM = 100
WARM_UP_QUERY_COUNT = 20
# The number of queries for each measurement except the main one, which uses them all.
SAMPLE_QUERY_COUNT = 100


class Catalog(NamedTuple):
    documents: list[SearchDocument]
    vectors: Vectors


class RunningRegistry(NamedTuple):
    member_client: RemoteRegistry
    anonymous_client: RemoteRegistry
    pid: int
    item_count: int


type SearchFunction = Callable[[RunningRegistry, str], object]


def generate_catalog(settings: Settings, data_directory: Path, item_count: int) -> Catalog:
    tools = read_json_lines(data_directory / "seal-tools/corpus.jsonl")
    tools += read_json_lines(data_directory / "mcp-tools/corpus.jsonl")
    names = [re.sub(r"[^A-Za-z0-9_-]", "_", tool["name"])[:MAX_ID_LENGTH] for tool in tools]
    documents = []
    for index, tool in enumerate(tools):
        detail = describe_schema(tool.get("input_schema") or {})
        documents.append(SearchDocument("", f"{names[index]}_{index}", tool["description"], detail))
    real_vectors = np.stack([views[0] for views in embed_documents(settings, documents)])
    pairs = np.random.default_rng(0).integers(len(tools), size=(item_count - len(tools), 2))
    for index, (first, second) in enumerate(pairs, len(tools)):
        text = f"{documents[first].text} {documents[second].text}"
        documents.append(SearchDocument("", f"{names[first]}_{index}", text, documents[first].detail))
    generated_vectors = real_vectors[pairs[:, 0]] + SECOND_VECTOR_WEIGHT * real_vectors[pairs[:, 1]]
    generated_vectors /= np.linalg.norm(generated_vectors, axis=1, keepdims=True)
    return Catalog(documents, np.concatenate([real_vectors, generated_vectors]))


def generate_table_rows(catalog: Catalog, item_count: int) -> dict[str, Iterator[tuple]]:
    """Return the rows of each database table, for the first `item_count` items of `catalog`."""
    documents = list(enumerate(catalog.documents[:item_count]))
    is_public = [index % ITEMS_PER_PUBLIC_ITEM == 0 for index in range(item_count)]
    sections = [get_section("tool", is_item_public) for is_item_public in is_public]

    def build_document_row(index: int, document: SearchDocument) -> tuple:
        hit = {"description": document.text}
        body = to_json(Match(document.name, "tool", "1.0.0", document.text, document.detail, [], "tool", hit, ""))
        vectors = catalog.vectors[index : index + 1]
        return index, index, sections[index], body, quantize_vectors(vectors).tobytes(), to_json(vectors[0].tolist())

    return {
        "items": ((index, document.name, "tool", is_public[index]) for index, document in documents),
        "documents": (build_document_row(index, document) for index, document in documents),
        "terms": (
            (term, sections[index], weight, index)
            for index, document in documents
            for term, weight in get_term_weights(document).items()
        ),
    }


def populate_database(settings: Settings, url: str, catalog: Catalog, item_count: int) -> str:
    """Load the first `item_count` items of `catalog`, and return a member's token."""
    with closing(RegistryStore(settings, url)) as store:
        store.index.vectors.embed_pending_documents()
        token = store.tokens.create_token(LOCAL_ADMIN, "admin", "read").secret
    with psycopg.connect(url, autocommit=True) as db:
        for section in SECTIONS:
            db.execute(f"DROP INDEX meanings_{section}")
        for table_name, rows in generate_table_rows(catalog, item_count).items():
            with db.cursor().copy(f"COPY {table_name} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
        db.execute("SET maintenance_work_mem = '1GB'")
        for statement in build_hnsw_index_statements(catalog.vectors.shape[1]):
            db.execute(statement)
        db.execute("VACUUM ANALYZE")
    return token


@contextmanager
def create_temporary_database(server_url: str, item_count: int) -> Iterator[str]:
    name = f"toolcrib_scale_{item_count}_{os.getpid()}"
    with psycopg.connect(server_url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
        try:
            yield f"{server_url.rpartition('/')[0]}/{name}"
        finally:
            db.execute(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def start_registry(database_url: str, token: str, item_count: int) -> Iterator[RunningRegistry]:
    command = [TOOLCRIB, "registry", "serve", "--port", "0", "--database", database_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stderr.readline().split()[1]
            with (
                closing(RemoteRegistry(RegistryAccount(url, token))) as member_client,
                closing(RemoteRegistry(RegistryAccount(url, ""))) as anonymous_client,
            ):
                yield RunningRegistry(member_client, anonymous_client, process.pid, item_count)
        finally:
            process.terminate()


def measure_searches(
    registries: list[RunningRegistry], queries: list[str], search: SearchFunction
) -> list[list[float]]:
    """Send each query to each registry alternately, and return each registry's durations in milliseconds."""
    durations: list[list[float]] = [[] for _ in registries]
    for query in queries:
        for registry, samples in zip(registries, durations, strict=True):
            record_duration(samples, search, registry, query)
    return durations


def compute_neighbor_recall(
    settings: Settings, registry: RunningRegistry, catalog: Catalog, queries: list[str]
) -> float:
    """Return the mean fraction of a query's five exact nearest neighbors that are among its candidates."""
    scores = []
    for query in queries:
        similarities = catalog.vectors[: registry.item_count] @ get_embedder(settings).embed_texts([query])[0]
        nearest_indices = np.argsort(similarities)[-HIT_COUNT:]
        candidate_ids = {match.id for match in registry.member_client.search_items(query, None, HIT_COUNT, "")}
        scores.append(sum(catalog.documents[index].name in candidate_ids for index in nearest_indices) / HIT_COUNT)
    return mean(scores)


def get_resident_memory_mb(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def measure_registries(
    settings: Settings, registries: list[RunningRegistry], catalog: Catalog, queries: list[str]
) -> dict[str, list[float]]:
    """Return each metric's value for each registry."""

    def search_all_types(registry: RunningRegistry, query: str) -> object:
        return registry.member_client.search_items(query, None, HIT_COUNT, get_embedder(settings).identity)

    def search_tools(registry: RunningRegistry, query: str) -> object:
        return registry.member_client.search_items(query, "tool", HIT_COUNT, "")

    def search_knowledge(registry: RunningRegistry, query: str) -> object:
        return registry.member_client.search_items(query, "knowledge", HIT_COUNT, "")

    def search_anonymously(registry: RunningRegistry, query: str) -> object:
        return registry.anonymous_client.search_items(query, None, HIT_COUNT, "")

    measure_searches(registries, queries[:WARM_UP_QUERY_COUNT], search_all_types)
    durations = measure_searches(registries, queries, search_all_types)
    metrics = {
        "Search, median (ms)": [median(samples) for samples in durations],
        "Search, 95th percentile (ms)": [float(np.percentile(samples, 95)) for samples in durations],
    }
    sample_queries = queries[:SAMPLE_QUERY_COUNT]
    filtered_searches = {
        "Search among tools, median (ms)": search_tools,
        "Search of a type with no items, median (ms)": search_knowledge,
        "Search of the public 1%, median (ms)": search_anonymously,
    }
    for label, search in filtered_searches.items():
        metrics[label] = [median(samples) for samples in measure_searches(registries, sample_queries, search)]
    metrics["Exact nearest five among the candidates (%)"] = [
        100 * compute_neighbor_recall(settings, registry, catalog, sample_queries) for registry in registries
    ]
    metrics["Server's resident memory (MB)"] = [get_resident_memory_mb(registry.pid) for registry in registries]
    return metrics


def main() -> None:
    parser = create_parser(__doc__, needs_data=True)
    parser.add_argument("--database", help="a superuser's URL; by default, the test suite's PostgreSQL is started")
    parser.add_argument("--sizes", type=int, nargs=2, default=[10_000, 100_000])
    options = parser.parse_args()
    with ExitStack() as stack:
        root = stack.enter_context(enter_temporary_project("[registry]\nrequests_per_minute = 1_000_000\n"))
        settings = Settings(root / "home")
        server_url = options.database
        if not server_url:
            from tests.postgres import start_postgres

            server_url = stack.enter_context(start_postgres())
        catalog = generate_catalog(settings, options.data, max(options.sizes))
        registries = []
        for item_count in options.sizes:
            database_url = stack.enter_context(create_temporary_database(server_url, item_count))
            token = populate_database(settings, database_url, catalog, item_count)
            registries.append(stack.enter_context(start_registry(database_url, token, item_count)))
        queries = [row["text"] for row in read_json_lines(options.data / "seal-tools/queries.jsonl")]
        metrics = measure_registries(settings, registries, catalog, queries)
    rows = [
        [label, f"{small:.1f}", f"{large:.1f}", f"{large / small:.2f}"] for label, (small, large) in metrics.items()
    ]
    print_table(["A PostgreSQL registry", *(f"{size:,} items" for size in options.sizes), "Ratio"], rows)


if __name__ == "__main__":
    main()
