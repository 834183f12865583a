"""One interface to every model, with a file per provider."""
