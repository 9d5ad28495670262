"""Long-term memory in three layers: `global` for reference, `learned` for lessons, and `agent` for private notes.

A memory is one note. The index splits a note into passages, and a search matches passages. A memory is current until
another one supersedes it. `service` is the entry point.
"""
