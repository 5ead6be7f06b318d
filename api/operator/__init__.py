"""The operator API, which acts as a person through the same actions as the console."""
