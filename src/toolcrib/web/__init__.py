"""The dashboard: pages that the server renders, and that a script fetches with the session's token."""

DEFAULT_PORT = 8766
