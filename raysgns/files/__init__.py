"""Files on any file system: where they are, which an input stands for, and their bytes."""
