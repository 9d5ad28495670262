"""One module for each MCP client, which defines its `SPEC`. `registry` lists them.

`toolcrib import`, `toolcrib connect` and the sandbox's read-only paths all derive from these specs.
"""
