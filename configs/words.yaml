# Word vectors from running text.
tokenizer: words
vector_size: 300
negative: 10
