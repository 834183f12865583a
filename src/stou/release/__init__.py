"""Reading, checking and writing suites in the release's format."""
