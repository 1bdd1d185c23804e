# A model that is updated every day. Give this to `refresh`, or to `train` once: updates inherit it.
max_vocab_size: 2000000  # bounds the model, and the memory for counting
decay: 0.99              # counts halve in 69 updates, so keys that fall out of use give way
