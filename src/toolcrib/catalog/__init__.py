"""The items on disk: lookup by id, executor resolution, writes and version history."""
