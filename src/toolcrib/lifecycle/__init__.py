"""Reading, validating, creating, updating, deleting and restoring items."""
