"""Read-only views of the catalog and of an item's trust state, which the dashboard displays to the user."""
