"""Reading, checking and writing suites."""
