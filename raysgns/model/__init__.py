"""A trained model: its vectors and their queries, its stored format, and exports."""
