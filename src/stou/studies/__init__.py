"""`stou study`: many runs from one file."""
