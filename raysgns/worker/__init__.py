"""The process that holds shards of the corpus and trains blocks of them."""
