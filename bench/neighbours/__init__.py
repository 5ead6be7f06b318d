"""The parts of the neighbours suite: a well-behaved agent, and what goes on beside it."""
