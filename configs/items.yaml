# Item vectors from sessions: a column of lists of ids. Sessions are short and their order matters
# little, so the window is wide. Use `raysgns evaluate` to choose ns_exponent for your data.
vector_size: 64
window: 10
negative: 10
epochs: 10
ns_exponent: 0.5
