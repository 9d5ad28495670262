"""Ingests a project's Markdown into memory. A file is one note, so an edit replaces all its passages at once."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from toolcrib.agents.constants import PRIVATE_LAYER
from toolcrib.agents.memory.hits import MemoryHit
from toolcrib.agents.memory.layers import MemoryLayers, list_readable_layers, require_writable_layer
from toolcrib.agents.memory.notes import ID_DIGEST_LENGTH, INGESTED_ID_PREFIX, compute_digest, render_new_note
from toolcrib.agents.memory.replies import IngestionFailure, IngestionReport, NearDuplicate, PassageReference
from toolcrib.agents.memory.similarity import NearDuplicateIndex
from toolcrib.agents.memory.sources import MARKDOWN_SUFFIXES, MarkdownSources
from toolcrib.agents.memory.stores import NoteStore
from toolcrib.agents.store import AgentStore
from toolcrib.errors import CribError, ErrorCode
from toolcrib.formatting import truncate_text
from toolcrib.items.manifests.fields import normalize_list
from toolcrib.items.parsing.front_matter import read_front_matter
from toolcrib.items.passages import Passage, split_passages
from toolcrib.settings import Settings
from toolcrib.toolbox.calls import CallContext, Caller

type _FileOutcome = Literal["added", "updated", "unchanged"]

_MAX_REPORTED_DUPLICATES = 50
_CONTENT_DIGEST_LENGTH = 32


class MarkdownIngester:
    def __init__(self, settings: Settings, project: Path, agents: AgentStore, layers: MemoryLayers) -> None:
        self._settings = settings
        self._project = project
        self._agents = agents
        self._layers = layers

    async def ingest_path(
        self, context: CallContext, requested_path: str, layer: str | None, *, dry_run: bool, agent_id: str | None
    ) -> IngestionReport:
        """Ingest a file or a directory, and remove the notes of the files under it that no longer qualify.

        If `layer` is None, a file stays in the shared layer that it is in.
        """
        caller = self._agents.resolve_acting_caller(context.caller, agent_id)
        default_layer = layer or ("global" if caller.can_write_layer("global") else "learned")
        store = self._layers.get_writable_store(caller, default_layer)
        sources = MarkdownSources(self._project, self._settings.home)
        path = sources.resolve_path(requested_path)
        batch = _IngestionBatch(caller, store, sources, layer, default_layer, dry_run=dry_run)

        files = await asyncio.to_thread(sources.list_files, path, batch.failures)
        existing_hits = await asyncio.to_thread(self._list_readable_passages, caller)
        for finished_count, file in enumerate(files, 1):
            await batch.ingest_file(file)
            await context.report_progress(finished_count, len(files), sources.get_source_name(file))

        stale_ids = batch.find_stale_note_ids(existing_hits, path, files)
        if not files and not stale_ids:
            _require_ingestible_directory(sources, path, truncate_text(requested_path))
        if not dry_run:
            for note_id in stale_ids:
                await asyncio.to_thread(store.remove_note, note_id)
        return await asyncio.to_thread(batch.build_report, len(files), existing_hits, stale_ids)

    def _list_readable_passages(self, caller: Caller) -> list[MemoryHit]:
        return [
            MemoryHit.from_search_hit(hit)
            for store, layers in self._layers.iter_stores(caller, list_readable_layers(caller))
            for hit in store.list_passages(layers)
        ]


class _ChangedNote(NamedTuple):
    source_name: str
    passages: list[Passage]


class _SourceDocument(NamedTuple):
    """A file's body, and the only fields that its own front matter may set on its note."""

    body: str
    title: str | None = None
    tags: list[str] | None = None


class _IngestionBatch:
    """The state of one call of `ingest_markdown`."""

    def __init__(
        self,
        caller: Caller,
        store: NoteStore,
        sources: MarkdownSources,
        requested_layer: str | None,
        default_layer: str,
        *,
        dry_run: bool,
    ) -> None:
        # An error message by source name.
        self.failures: dict[str, str] = {}
        self._caller = caller
        self._store = store
        self._sources = sources
        self._requested_layer = requested_layer
        self._default_layer = default_layer
        self._is_private = requested_layer == PRIVATE_LAYER
        self._dry_run = dry_run
        self._outcome_counts: Counter[_FileOutcome] = Counter()
        self._changed_notes: dict[str, _ChangedNote] = {}

    async def ingest_file(self, file: Path) -> None:
        """Add or update the note for `file`. Record a failure instead of raising it."""
        source_name = self._sources.get_source_name(file)
        try:
            outcome = await self._write_note(file, source_name)
        except CribError as error:
            # The report has no field for a hint, and an error about a secret cannot be acted on without it.
            self.failures[source_name] = f"{error}; {error.hint}" if "secrets" in error.details else str(error)
        except OSError as error:
            self.failures[source_name] = str(error)
        else:
            self._outcome_counts[outcome] += 1

    def find_stale_note_ids(self, existing_hits: list[MemoryHit], root: Path, files: list[Path]) -> set[str]:
        """Return the notes whose files were under `root`, and are now deleted, excluded or unreadable."""
        root_name = self._sources.get_source_name(root)
        current_names = {self._sources.get_source_name(file) for file in files} - self.failures.keys()
        source_by_id = {hit.note_id: hit.passage.metadata.source for hit in existing_hits if self._is_managed(hit)}
        return {
            note_id
            for note_id, source_name in source_by_id.items()
            if source_name not in current_names and PurePosixPath(source_name).is_relative_to(root_name)
        }

    def build_report(self, file_count: int, existing_hits: list[MemoryHit], stale_ids: set[str]) -> IngestionReport:
        outdated_ids = stale_ids | self._changed_notes.keys()
        unchanged_hits = [hit for hit in existing_hits if hit.note_id not in outdated_ids]
        return IngestionReport(
            status="dry_run" if self._dry_run else "ingested",
            files=file_count,
            added=self._outcome_counts["added"],
            updated=self._outcome_counts["updated"],
            unchanged=self._outcome_counts["unchanged"],
            removed=len(stale_ids),
            passages=sum(len(note.passages) for note in self._changed_notes.values()),
            near_duplicates=list(islice(self._iter_near_duplicates(unchanged_hits), _MAX_REPORTED_DUPLICATES)),
            failed=[IngestionFailure(name, error) for name, error in sorted(self.failures.items())],
        )

    async def _write_note(self, file: Path, source_name: str) -> _FileOutcome:
        # The id depends on the file's name and not on its content, so an edited file updates the same note.
        note_id = INGESTED_ID_PREFIX + compute_digest(source_name, self._is_private)[:ID_DIGEST_LENGTH]
        file_text = await asyncio.to_thread(self._sources.read_file, file)
        content_digest = compute_digest(file_text)[:_CONTENT_DIGEST_LENGTH]
        previous = self._store.read_note(note_id)
        previous_layer = previous.layer if previous and previous.layer else self._default_layer
        # Moving a note to another layer also changes the layer that it leaves.
        require_writable_layer(self._caller, previous_layer)
        layer = self._requested_layer or previous_layer
        if previous and previous.metadata.get("ingested") == content_digest and layer == previous_layer:
            return "unchanged"

        document = _parse_source_document(file_text, source_name)
        fields = {
            "layer": layer,
            "source": source_name,
            "title": document.title,
            "tags": document.tags,
            "ingested": content_digest,
            "agent": self._caller.agent,
        }
        note_text = render_new_note(note_id, document.body.strip("\n"), fields)
        if self._dry_run:
            await asyncio.to_thread(self._store.check_text, note_id, note_text)
        else:
            await self._store.write_note(note_id, note_text, layer, is_new=previous is None)
        self._changed_notes[note_id] = _ChangedNote(source_name, await asyncio.to_thread(split_passages, document.body))
        return "updated" if previous else "added"

    def _is_managed(self, hit: MemoryHit) -> bool:
        """Return True if `hit` was ingested from this project into the store that this call writes to."""
        metadata = hit.passage.metadata
        return (
            hit.note_id.startswith(INGESTED_ID_PREFIX)
            and metadata.is_ingested
            and isinstance(metadata.source, str)
            and hit.payload.summary.source == "project"
            and (hit.layer == PRIVATE_LAYER) == self._is_private
            and self._caller.can_write_layer(hit.layer)
        )

    def _iter_near_duplicates(self, unchanged_hits: list[MemoryHit]) -> Iterator[NearDuplicate]:
        """Yield each changed passage that nearly duplicates a passage of another note."""
        if not self._changed_notes:
            return
        index = NearDuplicateIndex[PassageReference]()
        for hit in unchanged_hits:
            reference = PassageReference(hit.note_id, hit.passage.metadata.source or None, hit.passage.heading or None)
            index.add_passage(hit.passage.text, reference)
        for note_id, note in self._changed_notes.items():
            for heading, text in note.passages:
                if duplicate := index.find_duplicate(text):
                    yield NearDuplicate(note.source_name, heading, duplicate)
            # Added only now, so that the passages of one note are not compared with each other.
            for heading, text in note.passages:
                index.add_passage(text, PassageReference(note_id, note.source_name, heading or None))


def _parse_source_document(text: str, source_name: str) -> _SourceDocument:
    try:
        front_matter, body = read_front_matter(text, source_name, source_name)
    except CribError:
        # A document may start with a horizontal rule, or with front matter in a site generator's own syntax.
        return _SourceDocument(text)
    title = front_matter.data.get("title")
    tags = normalize_list(front_matter.data.get("tags"))
    return _SourceDocument(
        body,
        title=title if isinstance(title, str) else None,
        tags=[tag for tag in tags if isinstance(tag, str) and tag] if isinstance(tags, list) else None,
    )


def _require_ingestible_directory(sources: MarkdownSources, path: Path, display_path: str) -> None:
    """Raise the reason why `path` has no files to ingest, unless it is a directory that has none."""
    if reason := sources.find_exclusion_reason(path):
        hint = "such files may contain secrets; copy what is safe to share into a file that is not excluded"
        raise CribError(ErrorCode.DENIED, f"{display_path} is excluded: {reason}", hint)
    if not path.exists():
        raise CribError(ErrorCode.NOT_FOUND, f"{display_path} does not exist", "give a path from the project's root")
    if not path.is_dir():
        hint = f"only {', '.join(MARKDOWN_SUFFIXES)} files are read"
        raise CribError(ErrorCode.INVALID, f"{display_path} is not Markdown", hint)
