"""A reader for each format, which gives Arrow batches of the columns asked for. None knows what they are for.

To add a format, write a module here whose class `Reader` is a `Table`, and add the module's name to `Format` in
options/reading.py. Input, features, labels, lists of keys and test files can then all have that format.
"""
