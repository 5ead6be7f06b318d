"""Reading the file in which Claude, Cursor or VS Code lists its MCP servers."""
