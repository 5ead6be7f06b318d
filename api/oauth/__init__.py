"""The OAuth server: tokens for agents and for people's clients, and the metadata about it."""
