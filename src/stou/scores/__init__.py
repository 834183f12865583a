"""From stored outcomes to rates, intervals and the summary."""
