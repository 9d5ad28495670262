"""Parses the files of an item, and edits them in place. No module here runs item code."""
