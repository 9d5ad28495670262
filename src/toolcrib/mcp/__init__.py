"""The MCP server, which adapts the protocol to `AsyncCrib`.

A modern client uses the stateless 2026 protocol. A legacy client uses an earlier version, which has a handshake and a
session.
"""
