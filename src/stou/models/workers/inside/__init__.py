"""Runs in a worker's own environment: Python 3.10, old libraries, and no `stou` to import."""
