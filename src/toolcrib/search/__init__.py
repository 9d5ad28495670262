"""Hybrid search: BM25F keyword matching combined with embeddings.

Start with `service`. A search has four steps:

1. Retrieve. `indexer` updates the index from the catalog, and `engine` loads it into memory.
2. Score. `scoring` ranks the documents for a parsed `query`.
3. Filter. `ranking` reads hits in rank order until enough of them pass the `filters`.
4. Format. `hit_formatter` turns each hit into an entry of the reply.

Terms in this package:

- A document is the unit of retrieval: a tool, a directive or one passage of a note. A hit is a retrieved document.
- An owner is the source of some documents, usually an item's path. Its documents are replaced together.
- A group is a label, usually the item type, to which a search can be limited.
- A slot is the index of a document in the in-memory arrays. A term is the hash of a word or of another token.
- A registered tool is a function in the `Toolbox`, which has no file.
- Results are weak if no hit is a good match for the query.
"""
