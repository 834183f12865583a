"""Requirements that a run must meet."""
