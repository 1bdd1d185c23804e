"""Scores of recommendations, beside those of baselines."""
