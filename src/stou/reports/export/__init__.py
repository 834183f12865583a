"""A run, instance by instance, for other tools to read."""
