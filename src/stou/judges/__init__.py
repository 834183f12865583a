"""What grades an answer: a prompted model, or a classifier."""
