"""A run as text, a page, tables and figures."""
