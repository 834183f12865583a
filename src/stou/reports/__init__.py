"""A summary, laid out for people."""
