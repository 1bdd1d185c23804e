"""From histories to the best next items. docs/algorithms.md gives the formulas and their reasons."""
