"""The processes that hold the model: its rows, and the catalogue of its keys."""
