"""Building a suite from one's own footage, and harmless twins for any suite."""
