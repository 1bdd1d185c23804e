# The batch baseline of incremental-paper.yaml: the same settings, counted first and then trained once.
epochs: 1
schedule: constant
learning_rate: 0.6
shared_windows: 3
initial_norm: 2.5
vector_size: 400
negative: 10
sample: 1.0e-5
window: 10
ns_exponent: 0.75
