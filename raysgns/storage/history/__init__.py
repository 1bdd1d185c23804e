"""Which rows a model has counted or rejected, and in which files they were last seen."""
