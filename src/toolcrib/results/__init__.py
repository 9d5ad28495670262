"""Calls that outlast their request, and replies that are too large to send at once."""
