"""HTTP server infrastructure that the MCP server, the dashboard and the registry service share."""
