"""Models from transformers, run in this process."""
