"""Imports servers from the settings of MCP clients, and adds Toolcrib to those settings."""
