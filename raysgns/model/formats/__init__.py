"""The files of vectors that other programs read and write."""
