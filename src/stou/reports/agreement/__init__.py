"""Agreement and the self-test as plain text."""
