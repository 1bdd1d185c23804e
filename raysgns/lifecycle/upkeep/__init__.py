"""What is done to a model in memory while a run trains it."""
