"""Scores of word vectors, on rated pairs and on analogies."""
