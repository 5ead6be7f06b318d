"""The pages that any person may use, with no right in the console."""
