"""The keyless, approximate judge."""
