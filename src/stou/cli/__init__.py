"""The `stou` command: a thin file per subcommand."""
