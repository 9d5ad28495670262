"""Agents: their scopes, their memory, and the project policy that restricts their tool calls.

The owner is the user: a caller that is bound to no agent. To start an agent is to register or update its record.
"""
