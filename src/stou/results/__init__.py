"""Reading a run: its rows, rates and summary."""
