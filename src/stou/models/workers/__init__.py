"""Models whose libraries conflict with ours, each run by its own Python as a worker process."""
