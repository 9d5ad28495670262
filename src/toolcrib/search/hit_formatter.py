"""Turns a hit into an entry of the search reply, adding what can change while the index does not."""

import msgspec

from toolcrib.catalog.catalog import ItemCatalog
from toolcrib.search.document import SearchHit
from toolcrib.search.item_documents import summarize_registered_tool
from toolcrib.search.payload import ItemPayload
from toolcrib.search.replies import SearchReplyItem
from toolcrib.toolbox.calls import Caller
from toolcrib.toolbox.schema_summary import shorten_text
from toolcrib.toolbox.toolbox import Toolbox
from toolcrib.trust.signatures import TrustStatus
from toolcrib.trust.signers import SignerTrust

_MAX_PASSAGE_LENGTH = 400
_SCORE_DECIMALS = 3
_DUPLICATE_ID_DESCRIPTION = "Two items have this id; `toolcrib doctor` names them."


class HitFormatter:
    def __init__(self, catalog: ItemCatalog, toolbox: Toolbox, signers: SignerTrust) -> None:
        self._catalog = catalog
        self._toolbox = toolbox
        self._signers = signers

    def format_hit(self, hit: SearchHit, caller: Caller) -> SearchReplyItem:
        """Format a hit that `VisibilityFilter` has accepted for `caller`."""
        score = round(hit.score, _SCORE_DECIMALS)
        if hit.payload:
            return self._format_item(hit.payload, score)
        tool = self._toolbox.find_tool(caller.scopes, hit.name)
        assert tool is not None
        summary_fields = msgspec.structs.asdict(summarize_registered_tool(tool))
        return SearchReplyItem(**summary_fields, score=score, status=str(TrustStatus.VERIFIED))

    def _format_item(self, payload: ItemPayload, score: float) -> SearchReplyItem:
        summary = payload.summary
        status = get_payload_status(payload, self._signers)
        # The id of a child tool is `<item>.<tool>`, and only the item has a location.
        root_id = summary.id.partition(".")[0]
        locations = self._catalog.list_locations(root_id, summary.item_type)

        # An id must be unique within one space.
        if sum(location.space == summary.source and not location.is_client_skill for location in locations) > 1:
            status = TrustStatus.INVALID
            summary = msgspec.structs.replace(summary, description=_DUPLICATE_ID_DESCRIPTION)

        shadowed_space = None
        if summary.source != "registry":
            other_spaces = (location.space for location in locations[1:] if location.space != summary.source)
            shadowed_space = next(other_spaces, None)

        heading: str | None = None
        passage: str | None = None
        if payload.passage and status != TrustStatus.BLOCKED:
            heading = payload.passage.heading or None
            passage = shorten_text(payload.passage.text, _MAX_PASSAGE_LENGTH)
            if passage in ("", summary.description):
                passage = None

        if summary.source == "builtin":
            status = TrustStatus.VERIFIED
        return SearchReplyItem(
            **msgspec.structs.asdict(summary),
            heading=heading,
            passage=passage,
            score=score,
            status=str(status),
            shadows=shadowed_space,
        )


def get_payload_status(payload: ItemPayload, signers: SignerTrust) -> TrustStatus:
    """Return the current trust status of the item that `payload` describes."""
    if payload.signature_state is None:
        return TrustStatus.INVALID
    return signers.get_trust_status(payload.signature_state, payload.signature)
