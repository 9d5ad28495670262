"""Tool registration, argument validation, and the types that describe a call."""
