"""A run's folder and the SQLite file in it."""
