"""HTTP and MCP: routes, errors and access."""
