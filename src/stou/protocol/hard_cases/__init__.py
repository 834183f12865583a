"""Model-labelled cases on the rubric's hard edges, for trying a judge. Never train on them."""
