"""Runs among the paper's systems."""
