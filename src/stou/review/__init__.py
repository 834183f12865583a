"""People's part: labelling a run's answers, and checking the drafts of a new suite."""
