"""What the search suites share, and the model-labelled requests that one of them asks."""
