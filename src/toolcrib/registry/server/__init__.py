"""Serves the registry's store to a team over HTTP."""
