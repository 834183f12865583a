"""The one path for every call: retries, limits, budgets and storing."""
