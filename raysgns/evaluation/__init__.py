"""Ways to tell whether a model is good."""
