"""The four operations: `search`, `load`, `execute` and `help`."""
