"""Vectors for new texts, with the words frozen."""
