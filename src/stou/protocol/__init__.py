"""The benchmark itself: prompts, questions, reading probes, and the scoring rules."""
