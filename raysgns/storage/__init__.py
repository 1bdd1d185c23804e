"""A model on disk or in an object store. docs/format.md describes the files."""
