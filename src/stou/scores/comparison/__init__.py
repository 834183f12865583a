"""Differences between runs on the instances that they share, and between one run's targets."""
