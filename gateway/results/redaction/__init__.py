"""What the `redact` and `redact_fields` of rules hide from a caller."""
