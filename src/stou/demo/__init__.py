"""A small generated suite, for trying the harness without the gated data."""
