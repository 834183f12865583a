"""Importing replies, and exporting runs."""
