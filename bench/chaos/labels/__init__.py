"""A property test of labels: random sessions get marked data by every route, and try to send."""
