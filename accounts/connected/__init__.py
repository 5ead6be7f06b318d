"""People's own accounts at upstreams: connecting them, and keeping their tokens fresh."""
