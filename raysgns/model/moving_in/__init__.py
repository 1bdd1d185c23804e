"""What a program, or a model, that comes from gensim or fastText needs."""
