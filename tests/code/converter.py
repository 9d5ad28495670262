"""An MCP server whose tools answer in each of the usual ways."""

import json

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("converter")


@server.tool()
def to_euros(dollars: float) -> float:
    """Convert dollars to euros."""
    if dollars < 0:
        raise ToolError("no debts")
    return dollars / 2


@server.tool(structured_output=False)
def rates() -> str:
    """List the exchange rates."""
    return json.dumps({"EUR": 0.5})


server.run()
