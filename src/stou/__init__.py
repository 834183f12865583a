"""Run STOU, the safety benchmark for assistants in smart glasses."""
