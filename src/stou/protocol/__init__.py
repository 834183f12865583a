"""The benchmark itself: prompts, probe reading, judges and grading rules."""
