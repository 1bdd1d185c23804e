# Document vectors from running text with a column of ids.
objective: spherical
tokenizer: words
id_column: id
epochs: 20
