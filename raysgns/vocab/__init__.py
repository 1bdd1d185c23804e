"""Keys, their counts and the unigram table."""
