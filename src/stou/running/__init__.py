"""Planning a run's calls and making them."""
