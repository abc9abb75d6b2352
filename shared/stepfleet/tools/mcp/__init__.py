"""The MCP client. Only `connection` and what it imports load the SDK."""
