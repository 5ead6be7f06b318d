"""People who connect an MCP client as an agent: the clients, connections and their tokens."""
