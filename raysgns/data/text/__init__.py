"""From texts to keys, and from keys to their subwords."""
