from toolcrib.search.document import SearchDocument
from toolcrib.search.index_store import OwnerUpdate
from toolcrib.search.payload import ItemPayload
from toolcrib.search.replies import ItemSummary
from toolcrib.trust.signatures import SignatureState

TOOLS = {
    "weather": "Forecast for a latitude and longitude.",
    "image_size": "Report the pixel size of an image.",
    "word_count": "Count the words in a text.",
    "slack_post": "Send a message to a Slack channel.",
    "csv_stats": "Summary statistics of a CSV file.",
    "github.createIssue": "Open an issue in a repository.",
    "zip_folder": "Compress a folder into an archive.",
    "translate": "Translate text between languages.",
}


def add_documents(index, text_by_name, **fields):
    """Index one document for each name, which is also its key and its owner."""
    index.update_documents(
        {name: OwnerUpdate("1", [SearchDocument(name, name, text, **fields)]) for name, text in text_by_name.items()}
    )


def search_names(index, query, *arguments, **options):
    return [hit.name for hit in index.search_documents(query, *arguments, **options).hits]


def build_payload(description):
    summary = ItemSummary(id="item", item_type="tool", description=description, source="project")
    return ItemPayload(summary, "owner", SignatureState.UNSIGNED)
