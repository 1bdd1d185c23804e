"""Telling the rows of a source apart, and reading only some of them."""
