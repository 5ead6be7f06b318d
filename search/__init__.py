"""Search, the health of capabilities, and matching an intent to capabilities."""
