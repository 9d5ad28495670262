"""The MCP client side: runs upstream servers and forwards their tools, prompts and resources.

A call passes from `UpstreamRunner` through `UpstreamGateway` to `ConnectionPool`, which holds an `UpstreamSession`
(MCP) over a `JsonRpcPeer` (JSON-RPC and its transport) for each running server.
"""
