"""Which rows of a run's files are new. docs/algorithms.md explains the rule."""
