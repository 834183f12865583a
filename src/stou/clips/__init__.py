"""Recreating a suite's clips from their source recordings."""
