"""Finding the best few rows of a table."""
