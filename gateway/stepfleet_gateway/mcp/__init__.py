"""The MCP server. `routes/mcp.py` loads it, and the SDK, at the first request."""
