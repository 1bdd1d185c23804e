"""The process that the user starts. It decides what happens next, and never holds the model."""
