"""Building a suite from one's own footage, and giving it voices."""
